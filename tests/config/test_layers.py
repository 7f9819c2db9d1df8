"""Shorthands, validation, overrides and search ranges of nested layers."""

import jsonschema
import pytest
import yaml

from annctl.config.output import OutputLayerSpec
from annctl.config.raw_config import RawConfig, load_config
from annctl.config.schema import build_json_schema
from annctl.config.search import make_default_ranges, parse_search_ranges
from annctl.errors import UserError

NESTED = "[Repeat: {count: 2, layers: [Residual: [Dense: 8, Dropout: 0.2]]}, Dense: 1]"


def make_content(layers):
    return {"data": {"train": "a.csv", "target": "y"}, "model": {"layers": yaml.safe_load(layers)}}


def test_scalar_is_the_first_argument_at_any_depth():
    residual = {"Residual": {"layers": [{"Dense": {"units": 8}}, {"Dropout": {"rate": 0.2}}]}}
    expected = [{"Repeat": {"count": 2, "layers": [residual]}}, {"Dense": {"units": 1}}]
    assert load_config(make_content(NESTED)).model.layers == expected


@pytest.mark.parametrize("wrapped", ["{LSTM: 8}", "{class_name: LSTM, config: {units: 8}}"])
def test_wrapped_layer_is_expanded(wrapped):
    config = load_config(make_content(f"[Bidirectional: {{layer: {wrapped}}}]"))
    assert config.model.layers == [{"Bidirectional": {"layer": {"LSTM": {"units": 8}}}}]


def test_override_inside_a_shorthand_keeps_its_value():
    key = "model.layers[0].Repeat.layers[0].Residual.layers[0].Dense"
    config = load_config(make_content(NESTED), [f"{key}.activation=relu", f"{key}=16"])
    [residual] = config.model.layers[0]["Repeat"]["layers"]
    assert residual["Residual"]["layers"] == [
        {"Dense": {"units": 16, "activation": "relu"}},
        {"Dropout": {"rate": 0.2}},
    ]


def test_search_ranges_have_keys_inside_blocks():
    prefix = "model.layers[0].Repeat.layers[0].Residual.layers"
    config = load_config(make_content(NESTED), ["compile.optimizer=Adam"])
    names = [item.name for item in make_default_ranges(config)]
    assert names[:2] == [f"{prefix}[0].Dense.units", f"{prefix}[1].Dropout.rate"]
    assert not any(name.startswith("model.layers[1]") for name in names)
    content = make_content("[Repeat: {count: {range: [1, 3]}, layers: [Dense: {choice: [4, 8]}]}]")
    raw_config = RawConfig.read(content)
    assert len(parse_search_ranges(raw_config)) == 2
    assert raw_config.validate().model.layers == [
        {"Repeat": {"count": 1, "layers": [{"Dense": {"units": 4}}]}}
    ]
    jsonschema.validate(content, build_json_schema())


def test_default_search_keeps_the_widths_that_must_merge():
    towers = "[[Dense: 8, Dense: 4, UnitNormalization], [Dropout: 0.1]]"
    content = make_content(f"[Dense: 4, Parallel: {{merge: {{Dot: 1}}, branches: {towers}}}]")
    ranges = make_default_ranges(load_config(content, ["compile.optimizer=Adam"]))
    assert [item.initial_value for item in ranges if item.key[-1] == "units"] == [8]


SIGMOID = "[Dense: {units: 2, activation: sigmoid}]"


@pytest.mark.parametrize(
    ("layers", "units", "activation"),
    [
        (f"[Repeat: {{count: 2, layers: {SIGMOID}}}]", 2, "sigmoid"),
        (f"[Residual: {SIGMOID}]", 2, "linear"),
        (f"[Parallel: [{SIGMOID}, {SIGMOID}]]", 4, "sigmoid"),
        (f"[Parallel: {{merge: Average, branches: [{SIGMOID}, {SIGMOID}]}}]", 2, "sigmoid"),
        (f"[Parallel: {{merge: Add, branches: [{SIGMOID}, {SIGMOID}]}}]", 2, "Add of sigmoid"),
        (f"[Parallel: {{merge: {{Dot: 1}}, branches: [{SIGMOID}, {SIGMOID}]}}]", None, "linear"),
        ("[Parallel: {merge: Add, branches: [[Dense: 1], [Dense]]}, Softmax]", None, "softmax"),
    ],
)
def test_output_of_a_last_block(layers, units, activation):
    output_spec = OutputLayerSpec.from_config(load_config(make_content(layers)))
    assert (output_spec.units, output_spec.activation) == (units, activation)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("[Residual: [Dense: 2, Dence]]", r"(?s)Residual.layers\[1\]: .*'Dense'"),
        ("[Residual: [Lambda]]", "it runs code"),
        ("[Parallel: {merge: Lambda, branches: [[], []]}]", "it runs code"),
        ("[RNN: {cell: [Lambda]}]", "it runs code"),
        ("[Residual: {layer: [Dense]}]", r"(?s)Residual.layer: unknown key.*'layers'"),
        ("[Residual: [Repeat: {count: 0, layers: [Dense]}]]", r"layers\[0\].Repeat.count: "),
        ("[Repeat: {count: 99, layers: [Repeat: {count: 99, layers: [Dense]}]}]", "9,901 layers"),
        ("[Dense: 2, Parallel: [columns: a]]", r"branches\[0\].columns: this Parallel receives"),
        ("[Parallel: {merge: Dense, branches: [[], []]}]", "not a merging layer"),
        ("[Add]", "merges several inputs"),
        ("[LSTMCell: 2]", "one time step"),
        ("[TimeDistributed: {layer: {Residual: [Dense: 2]}}]", "is a block"),
        ("[Residual: [TableEmbedding]]", "whole input"),
    ],
)
def test_invalid_layers_are_rejected_with_their_key(layers, message):
    with pytest.raises(UserError, match=message):
        load_config(make_content(layers))


def test_json_schema_validates_nested_blocks():
    validator = jsonschema.Draft202012Validator(build_json_schema())
    assert validator.is_valid(make_content(NESTED))
    assert validator.is_valid(make_content("[Parallel: [[Dense], {columns: a, layers: [Dense]}]]"))
    assert not validator.is_valid(make_content("[Residual: [Repeat: {layers: [Dense]}]]"))
    assert not validator.is_valid(make_content("[Parallel: {branches: [{column: a}]}]"))
