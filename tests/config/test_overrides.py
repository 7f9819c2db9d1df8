"""`--set` preserves the literal value and changes only the specified key."""

from pathlib import Path

import pytest

from annctl.config.raw_config import RawConfig, load_config
from annctl.errors import UserError

BASE_CONFIG = {"data": {"train": "data.csv", "target": "y"}}
ADAM = {"Adam": {"learning_rate": 0.5}}
EARLY_STOPPING = {"patience": 3, "min_delta": 0.1}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("date_format", text) for text in ("%m/%d/%Y", "%d %b %Y, %H:%M")],
        *[("separator", text) for text in ",|;\t "],
        *[
            ("positive", text)
            for text in (">50K", "@home", "*", "&more", "!", "#1", "No. #2", "-", "?")
        ],
        ("decimal", ","),
    ],
)
def test_scalar_override_is_preserved_literally(key, value):
    assert getattr(load_config(BASE_CONFIG, [f"data.{key}={value}"]).data, key) == value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[1, a]", [1, "a"]),
        ("{a: 1}", {"a": 1}),
        ("a: {b: 1}", {"a": {"b": 1}}),
        ("'1'", "1"),
        (" 1e-3", 0.001),
        ("", None),
    ],
)
def test_yaml_values_are_parsed(text, expected):
    assert RawConfig.read({}, [f"key={text}"]).content == {"key": expected}


@pytest.mark.parametrize(
    ("section", "original", "override", "expected"),
    [
        ("model", {"trees": False}, "auto=best", {"trees": False, "auto": "best"}),
        (
            "model",
            {"trees": False, "layers": ["Dense"]},
            "auto.preset=best",
            {"trees": False, "auto": {"preset": "best"}},
        ),
        (
            "model",
            {"trees": False, "auto": "best"},
            "layers=[Dense]",
            {"trees": False, "layers": ["Dense"]},
        ),
        ("model", {"auto": "best"}, "layers=null", {"auto": "best", "layers": None}),
        ("model", "auto", "trees=false", {"trees": False}),
        (
            "model",
            {"layers": "Dense"},
            "layers[0].Dense.units=2",
            {"layers": [{"Dense": {"units": 2}}]},
        ),
        (
            "fit",
            {"early_stopping": EARLY_STOPPING},
            "early_stopping=7",
            {"early_stopping": EARLY_STOPPING | {"patience": 7}},
        ),
        (
            "fit",
            {"early_stopping": EARLY_STOPPING},
            "early_stopping=true",
            {"early_stopping": EARLY_STOPPING},
        ),
        (
            "fit",
            {"early_stopping": EARLY_STOPPING},
            "early_stopping=false",
            {"early_stopping": False},
        ),
        (
            "fit",
            {"early_stopping": EARLY_STOPPING},
            "early_stopping={patience: 1}",
            {"early_stopping": {"patience": 1}},
        ),
        (
            "fit",
            {"early_stopping": 3},
            "early_stopping.min_delta=0.1",
            {"early_stopping": EARLY_STOPPING},
        ),
        ("fit", {"early_stopping": {"range": [1, 9]}}, "early_stopping=4", {"early_stopping": 4}),
        ("compile", {"optimizer": ADAM}, "optimizer=Adam", {"optimizer": ADAM}),
        ("compile", {"optimizer": ADAM}, "optimizer=SGD", {"optimizer": "SGD"}),
        ("preprocessing", {"a": "text"}, "a.length=9", {"a": {"type": "text", "length": 9}}),
        (
            "preprocessing",
            {"a": {"type": "text", "length": 9}},
            "a=text",
            {"a": {"type": "text", "length": 9}},
        ),
        ("preprocessing", {"a": {"type": "text", "length": 9}}, "a=drop", {"a": {"type": "drop"}}),
        (
            "gates",
            {"beats_baseline": {"min": 0.1}},
            "beats_baseline=true",
            {"beats_baseline": {"min": 0.1}},
        ),
        ("decision", {"threshold": {"min_recall": 0.9}}, "threshold=0.3", {"threshold": 0.3}),
    ],
)
def test_override_preserves_the_other_settings(section, original, override, expected):
    raw_config = RawConfig.read(BASE_CONFIG | {section: original}, [f"{section}.{override}"])
    assert raw_config.content[section] == expected


def test_model_auto_replaces_only_the_layers():
    config = load_config(
        BASE_CONFIG | {"model": {"layers": ["Dense"], "trees": False}}, ["model=auto"]
    )
    assert config.model.layers is None
    assert config.model.trees is False


def test_unquoted_date_format_error_suggests_quotes():
    Path("config.yaml").write_text("data:\n  date_format: %d/%m/%Y\n")
    with pytest.raises(UserError, match="Put quotes around a value that starts with %"):
        load_config("config.yaml")
