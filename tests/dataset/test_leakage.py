"""A column that is non-missing for only one class is reported as target leakage."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset, make_labeled_dataframe

from annctl.dataset.checks import collect_data_warnings

ROW_COUNT = 600
VALUES_BY_TYPE = {
    "category": np.resize(["price", "moved", "service"], ROW_COUNT),
    "number": np.arange(ROW_COUNT) * 1.5,
    "date": pd.date_range("2024", periods=ROW_COUNT).astype(str),
    "text": [f"left after {days} days without any reply" for days in range(ROW_COUNT)],
}


def find_leaks(frame, is_present, value_type="category", missing_marker=""):
    reason = pd.Series(VALUES_BY_TYPE[value_type], dtype=object).where(is_present, missing_marker)
    warnings = collect_data_warnings(
        make_dataset(frame.assign(reason=reason), {"target": frame.columns[-1]})
    )
    return [warning for warning in warnings if warning.startswith("'reason' alone gives")]


def sample_rows(fraction):
    return np.random.default_rng(1).random(ROW_COUNT) < fraction


@pytest.mark.parametrize("value_type", VALUES_BY_TYPE)
@pytest.mark.parametrize("missing_marker", ["", "N/A"])
def test_column_of_any_type_present_for_one_class_is_reported(value_type, missing_marker):
    frame = make_labeled_dataframe("answer", ROW_COUNT)
    [warning] = find_leaks(
        frame, (frame.answer == "yes") & sample_rows(0.7), value_type, missing_marker
    )
    assert "filled only for 'yes'" in warning


def test_leakage_is_reported_for_other_tasks_inverted_patterns_and_near_matches():
    frame = make_labeled_dataframe("level", ROW_COUNT)
    is_sampled = sample_rows(0.7)
    is_high = frame.level == "high"
    assert "filled only for 'high'" in find_leaks(frame, is_high & is_sampled)[0]
    assert "empty only for 'high'" in find_leaks(frame, ~(is_high & is_sampled))[0]
    assert "almost only" in find_leaks(frame, (is_high & is_sampled) | (frame.index < 3))[0]
    multilabel_frame = frame.assign(
        level=frame.level.map({"low": "a|b", "mid": "b", "high": "a|c"})
    )
    assert "filled only for 'c'" in find_leaks(multilabel_frame, is_high & is_sampled)[0]
    regression_frame = frame.assign(level=is_high * (frame.x.abs() + 1))
    assert "for a target other than 0" in find_leaks(regression_frame, is_high & is_sampled)[0]


def test_informative_or_random_missingness_is_not_reported():
    frame = make_labeled_dataframe("answer", ROW_COUNT)
    is_positive = frame.answer == "yes"
    assert not find_leaks(frame, is_positive & sample_rows(0.2))
    assert not find_leaks(frame, np.where(is_positive, sample_rows(0.9), sample_rows(0.15)))
    # By chance, no row of a very rare class is filled.
    imbalanced_frame = frame.assign(answer=np.where(frame.index < 6, "yes", "no"))
    assert not find_leaks(imbalanced_frame, sample_rows(0.6) & (frame.index >= 6))
