"""Parsing, validation and path resolution of config files."""

import inspect
import re
from pathlib import Path

import jsonschema
import pytest
from helpers import CONFIGS_DIRECTORY, make_labeled_dataframe, run_cli, write_config_file

from annctl.config import keras_names
from annctl.config.document import parse_document, read_document
from annctl.config.raw_config import load_config
from annctl.config.schema import build_json_schema
from annctl.errors import UserError

DATA_SECTION = "data: {train: a.csv, target: y}\n"


def load_config_text(text, *overrides):
    Path("c.yaml").write_text(text)
    return load_config("c.yaml", overrides)


def test_yaml_scalars_are_parsed_without_implicit_conversions():
    content, _ = parse_document(
        "{a: 1e-3, NO: NO, c: 04101, d: 1_000, e: True, f: '7', g: 2020-01-01, h: 1:30}", "c"
    )
    assert content == {
        "a": 0.001,
        "NO": "NO",
        "c": "04101",
        "d": 1000,
        "e": True,
        "f": "7",
        "g": "2020-01-01",
        "h": "1:30",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "fit:\n  epochs: 3\n  epocs: 4",
            "c.yaml:4: fit.epocs: unknown key.\n  Did you mean 'epochs'?",
        ),
        ("seed: 1\nseed: 2", "c.yaml:3: seed: this key is repeated (first at c.yaml:2)"),
        ("fit: {epochs: many}", "c.yaml:2: fit.epochs: expected a valid integer"),
        ("preprocessing:\n  age: minmux", "c.yaml:3: preprocessing.age.type: expected 'minmax'"),
        ("preprocessing: {age: {type: onehot, min: 0}}", "'onehot' has no option 'min'"),
        (
            "model:\n  layers:\n    - Dense\n    - Dence",
            "c.yaml:5: model.layers[1]: 'Dence' is not a layer",
        ),
        ("model: {layers: [{Lambda: {function: x}}]}", "Lambda is not allowed"),
        (
            "model: {layers: [{TimeDistributed: {layer: {TFSMLayer: {}}}}]}",
            "TFSMLayer is not allowed",
        ),
        ("model: {layers: [{Bidirectional: {layer: {class_name: Lambda}}}]}", "not allowed"),
        ("compile: {loss: banana}", "c.yaml:2: compile.loss: 'banana' is not a Keras loss"),
        ("compile: {optimizer: adamm}", "Did you mean 'Adam'?"),
        ("compile: {metrics: [mae, aucc]}", "compile.metrics[1]: 'aucc' is not a Keras metric"),
        ("compile: {optimizer: {SGD: {learning_rate: {Cosine: {}}}}}", "is not a Keras schedule"),
        ("model: {layers: [{Dense: {activation: rellu}}]}", "Did you mean 'relu'?"),
        ("model: {layers: [{Dense: {activation: swiglu}}]}", "SwiGLU is a layer"),
        ("model: {layers: [{Dense: {bias_initializer: nil}}]}", "is not a Keras initializer"),
        ("model: {layers: [{Dense: {kernel_regularizer: {L3: 1}}}]}", "not a Keras regularizer"),
        (
            "model: {layers: [{Bidirectional: {layer: {GRU: {recurrent_activation: x}}}}]}",
            "Bidirectional.layer.GRU.recurrent_activation: 'x' is not an activation",
        ),
        ("fit: {callbacks: [RemoteMonitor]}", "posts to a URL"),
        ("fit: {callbacks: [BackupAndRestore]}", "deletes a directory"),
        ("fit: {callbacks: [ReduceLROnPlateau]}", "follows a schedule"),
        ("name: !!python/object/apply:os.getcwd []", "never code"),
        ("model: {layers: [{Dense: {units: 1, activation: step}}]}", "no gradient"),
        ("gates: {acuracy: {min: 1}}", "Did you mean 'accuracy'?"),
        ("gates: {accuracy: {}}", "needs a limit"),
        ("name: ../elsewhere", "name:"),
        ("fit:\n\tepochs: 1", "spaces, not tabs"),
        ("seed: 1\n```", "Remove the ``` lines"),
        ("seed:\xa01\nname: x", "no-break spaces"),
        ("a: " + "[" * 5000, "nested more than 32"),
        ("a: &a [*a]", "aliases expand past"),
        (
            "a: &a0 [x, x]\n"
            + "".join(f"a{level}: &a{level} [{f'*a{level - 1},' * 9}]\n" for level in range(1, 12)),
            "aliases expand past",
        ),
        ("#" * (1 << 21), "at most 1 MB"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_config_error_states_the_cause(text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load_config_text(DATA_SECTION + text)


@pytest.mark.parametrize("command", ["check", "train"])
def test_unknown_loss_is_rejected_before_tensorflow_is_imported(command):
    config = write_config_file(make_labeled_dataframe("amount"), compile={"loss": "banana"})
    stderr = run_cli(command, config, code=2, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = re.findall(r"^import time:.*\| +(\w+)", stderr, re.MULTILINE)
    assert "'banana' is not a Keras loss" in stderr
    assert {"annctl", "keras", "tensorflow"} & set(imported) == {"annctl"}


def test_known_component_names_match_keras():
    from annctl.network.backend import keras
    from annctl.network.components import _MODULES

    for component_type, known_names in keras_names.CLASS_NAMES_BY_KIND.items():
        classes = {
            name
            for name, member in vars(_MODULES[component_type]).items()
            if inspect.isclass(member)
        }
        abstract = {component_type.title(), "LearningRateSchedule"}
        public = {name for name in classes - abstract if name[0].isupper()}
        assert set(known_names) - {"PackedMuon", "Gamma", "Tweedie"} == public
    functions = {name for name in vars(keras.activations) if name[0] != "_"}
    assert set(keras_names.ACTIVATIONS) - {"step"} == functions - {
        "get",
        "serialize",
        "deserialize",
    }


def test_overrides_index_into_lists_and_replace_the_model():
    text = DATA_SECTION + "model: {layers: [{Dense: {units: 4}}, Dense]}"
    config = load_config_text(
        text, "model.layers[0].Dense.units=9", "fit.time_limit=2m", 'preprocessing."a.b"=drop'
    )
    assert config.model.layers[0] == {"Dense": {"units": 9}}
    assert config.fit.time_limit == 120
    assert config.preprocessing["a.b"].type == "drop"
    assert load_config_text(text, "model.auto.preset=fast").preset == "fast"
    with pytest.raises(UserError, match=r"--set: fit\.epochs"):
        load_config_text(text, "fit.epochs=-1")


def test_file_paths_are_relative_to_the_config_and_overrides_to_the_working_directory(tmp_path):
    Path("sub").mkdir()
    Path("sub/c.yaml").write_text(DATA_SECTION)
    data = load_config("sub/c.yaml", ["data.test=b.csv"]).data
    assert data.train == [str(tmp_path / "sub/a.csv")]
    assert data.test == [str(tmp_path / "b.csv")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_config_with_windows_encoding_and_line_endings_is_read(encoding):
    Path("c.yaml").write_bytes("data:\r\n  train: a.csv\r\n  target: año\r\n".encode(encoding))
    assert load_config("c.yaml").data.target == "año"


def test_json_schema_accepts_every_example_and_rejects_an_unknown_key():
    for path in CONFIGS_DIRECTORY.glob("*.yaml"):
        jsonschema.validate(read_document(path)[0], build_json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"data": {"train": "a.csv"}, "fit": {"epocs": 1}}, build_json_schema())
