"""Validation of configs with multiple targets."""

import pytest

from annctl import UserError
from annctl.config.raw_config import load_config


def load_multi_target_config(**data):
    return load_config({"data": {"train": "data.csv", "target": ["a", "b"], **data}})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"target": ["a", "a_probability"]}, "start with 'a_probability'"),
        ({"target": ["a_prediction_lower", "a"]}, "Rename the column 'a_prediction_lower'"),
        ({"target": ["paid late", "Paid_Late"]}, "'paid late' is named twice"),
        ({"target": []}, r"data\.target: .*at least 1 item"),
        ({"task": {"c": "binary"}}, r"data\.task\.c: this is not a target"),
        ({"positive": {"a": "yes", "A": "no"}}, r"data\.positive\.A: this target is named twice"),
        ({"tag_separator": ""}, r"data\.tag_separator: .*at least 1 character"),
        (
            {"tag_separator": {"a": ";"}, "task": {"a": "binary"}},
            "no multi-label values are read from 'a'",
        ),
        (
            {"tag_separator": ";", "task": "multiclass"},
            "no multi-label values are read from 'a', 'b'",
        ),
    ],
)
def test_inconsistent_target_settings_are_rejected(data, message):
    with pytest.raises(UserError, match=message):
        load_multi_target_config(**data)


def test_target_names_with_a_common_prefix_are_accepted():
    targets = ["price", "price_per_metre", "price_predictions"]
    assert load_multi_target_config(target=targets).data.targets == targets


def test_single_label_separator_applies_to_any_multilabel_target():
    assert (
        load_multi_target_config(tag_separator=";", task={"a": "binary"}).data.tag_separator == ";"
    )
