"""Every row is used or counted as excluded, and no prediction uses an incomplete window."""

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL_MODEL_CONFIG, make_config, train_on_dataframe
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from annctl.config.raw_config import load_config
from annctl.workflows.check import run_check


@hypothesis_settings(max_examples=30)
@given(
    seed=st.integers(0, 999),
    task=st.sampled_from(["binary", "multiclass", "regression", "anomaly"]),
    use_window=st.booleans(),
    missing_fraction=st.sampled_from([0, 0.05]),
)
def test_split_sizes_and_exclusions_sum_to_the_input_row_count(
    seed, task, use_window, missing_fraction
):
    rng = np.random.default_rng(seed)
    lengths = [120, 120, *rng.integers(1, 9, 5)]
    frame = pd.DataFrame({"series": np.repeat(list("abcdefg"), lengths)})
    frame["step"] = frame.groupby("series").cumcount()
    frame["x"] = rng.normal(size=len(frame))
    frame["y"] = rng.integers(3 if task in ("multiclass", "regression") else 2, size=len(frame))
    frame.loc[rng.random(len(frame)) < missing_fraction, "y"] = None
    frame = frame.drop(rng.choice(len(frame), 3))
    data_config = (
        {"time": "step", "group": "series", "window": 4} if use_window and task != "anomaly" else {}
    )
    result = run_check(
        load_config(make_config(frame, {"task": task, **data_config})), build=False
    ).dataset
    assert sum(result.split_sizes.values()) + sum(result.excluded_row_counts.values()) == len(frame)
    assert result.excluded_row_counts.get("they have no target", 0) == frame.y.isna().sum()


@pytest.mark.parametrize(
    ("times", "gap_count"),
    [
        (pd.date_range("2020", periods=200), 0),
        (pd.bdate_range("2020", periods=200), 0),
        (pd.date_range("2000", periods=200, freq="MS"), 0),
        (pd.date_range("2020", periods=200, freq="bh"), 0),
        (pd.date_range("2020", periods=250).delete(range(100, 150)), 1),
        (pd.date_range("2020", periods=202).delete([50, 120]), 2),
    ],
)
def test_time_gaps_are_counted_except_weekends_and_nights(times, gap_count):
    frame = pd.DataFrame({"day": times, "y": np.sqrt(np.arange(200))})
    config = load_config(make_config(frame, {"time": "day", "window": 4}))
    result = run_check(config, build=False).dataset
    assert result.excluded_row_counts.get("a gap in time lies in its window", 0) == 4 * gap_count


@hypothesis_settings(max_examples=15)
@given(
    seed=st.integers(0, 999), targets=st.sampled_from([["a"], ["a", "b"], ["tags"], ["a", "tags"]])
)
def test_row_is_excluded_only_if_unlabeled_or_zero_weighted(seed, targets):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=200), "w": rng.integers(4, size=200)})
    frame["a"], frame["b"] = rng.choice([0.5, 1.5, 2.25, np.nan], (2, 200))
    frame["tags"] = rng.choice(["", "[]", "p", "q", "p|q"], 200)
    config = make_config(frame[["x", "w", *targets]], {"target": targets, "weight": "w"})
    result = run_check(load_config(config), build=False).dataset
    if len(targets) > 1:  # As the only target, an empty cell means "no labels".
        frame["tags"] = frame.tags.replace("", None)
    is_labeled = frame[targets].notna().any(axis=1)
    assert sum(result.split_sizes.values()) == (is_labeled & (frame.w > 0)).sum()
    assert sum(result.split_sizes.values()) + sum(result.excluded_row_counts.values()) == 200


def test_windowed_prediction_requires_a_complete_observed_history():
    days = pd.date_range("2020", periods=130)
    frame = pd.DataFrame({"day": days, "y": np.arange(130) * 5.0})
    layers = {"model": {"layers": ["Flatten", "Dense"]}}
    model = train_on_dataframe(
        frame[:100], {"time": "day", "window": 4}, **SMALL_MODEL_CONFIG | layers
    )
    predictions = model.predict(frame[90:103].assign(y=frame.y[:100]))
    assert list(predictions.prediction.dropna().index) == list(range(94, 101))
    assert set(predictions.error[-2:]) == {"a row in its window has no target"}
    assert model.predict(frame.loc[[96, 97, 98, 99, 129]]).error[129].startswith("a gap in time")
