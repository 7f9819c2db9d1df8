"""Calendar features use local time; ordering and splits use the UTC instant."""

import json
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    SMALL_MODEL_CONFIG,
    make_dataset,
    predict_with_saved_model,
    run_cli_json,
    train_on_dataframe,
)
from training_helpers import compute_test_scores

import annctl.runs.stored_keys  # noqa: F401 - Declares the keys of `Date`.
from annctl.data.parsing.columns import ColumnFormat, ParsedColumn, parse_column
from annctl.data.readers import delimited
from annctl.data.readers.records import build_table_from_dataframe
from annctl.data.table import ReadOptions
from annctl.features.datetime import DatetimeFeature
from annctl.features.ops import ArrayOps
from annctl.serialization import deserialize

HOUR = 3600
WINTER, SUMMER = "2024-01-15T09:30:00+01:00", "2024-07-15T09:30:00+02:00"


def read_times(values, date_format=None):
    table = build_table_from_dataframe(
        pd.DataFrame({"sent": values}), ReadOptions(date_format=date_format)
    )
    return parse_column(table, "sent", ColumnFormat("date"))


def make_messages(row_count=600, in_utc=False):
    """`answered` is yes from 09:00 to 17:00 as written, or in UTC."""
    rng = np.random.default_rng(0)
    instants = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(
        rng.integers(0, 500_000, row_count), "min"
    )
    zones = rng.choice(["Asia/Tokyo", "Europe/Berlin", "America/Los_Angeles"], row_count)
    times = [
        instant.tz_convert(zone) for instant, zone in zip(instants, zones.tolist(), strict=True)
    ]
    hours = instants.hour if in_utc else np.array([time.hour for time in times])
    answered = np.where((hours >= 9) & (hours < 17), "yes", "no")
    return pd.DataFrame({"sent": [time.isoformat() for time in times], "answered": answered})


@pytest.mark.parametrize(
    ("values", "date_format"),
    [
        ([WINTER, SUMMER, ""], None),
        (["2024-01-15 09:30+0100", "2024-07-15 09:30+02", None], None),
        (["15.01.2024 09:30 CET", "15.07.2024 09:30 CEST", "NA"], None),
        (["Jan 15, 2024 9:30 AM UTC+1", "Jul 15, 2024 9:30 AM UTC+2", ""], None),
        (["20240115T093000+0100", "20240715T093000+0200", ""], None),
        (["15-01-2024 0930 +0100", "15-07-2024 0930 +0200", ""], "%d-%m-%Y %H%M %z"),
        (
            ["2024-01-15 09:30 Europe/Paris", "2024-07-15 09:30 Africa/Lusaka", ""],
            "%Y-%m-%d %H:%M %Z",
        ),
        ([datetime.fromisoformat(WINTER), datetime.fromisoformat(SUMMER), None], None),
        (pd.to_datetime([WINTER, SUMMER, None], utc=True).tz_convert("Europe/Berlin"), None),
    ],
)
def test_instant_and_utc_offset_are_read_from_every_form(values, date_format):
    column = read_times(values, date_format)
    expected = [datetime.fromisoformat(time).timestamp() for time in (WINTER, SUMMER)]
    np.testing.assert_array_equal(column.values, [*expected, np.nan])
    assert column.utc_offsets[:2].tolist() == [HOUR, 2 * HOUR]


def test_cycles_use_local_time_and_the_split_uses_the_instant():
    frame = make_messages()
    loaded_dataset = make_dataset(frame, {"time": "sent"})
    assert (
        loaded_dataset.train.get_column("sent").values.max()
        < loaded_dataset.test.get_column("sent").values.min()
    )
    [feature] = loaded_dataset.preprocessor.features
    column = read_times(["2024-05-01T10:00+09:00", "2024-05-01T10:00-08:00", "2024-05-01T10:00Z"])
    model_inputs = pd.DataFrame(
        loaded_dataset.preprocessor.transform_columns({"sent": column}),
        columns=[slot.name for slot in feature.get_input_specs()],
    )
    np.testing.assert_allclose(model_inputs["sent day sin"], 0.5, atol=1e-6)
    assert model_inputs["sent trend"].argsort().tolist() == [0, 2, 1]


def test_streamed_table_keeps_its_offsets(monkeypatch):
    frame = make_messages()
    frame.loc[:299, "sent"] = frame.sent.str[:19]  # The first chunks have no zone.
    expected = make_dataset(frame).train.source.load_column("sent").utc_offsets
    monkeypatch.setenv("ANNCTL_IN_MEMORY_MB", "0.001")
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4096)
    source = make_dataset(frame).train.source
    assert source.on_disk and expected.any()
    np.testing.assert_array_equal(source.load_column("sent").utc_offsets, expected)


def test_run_with_one_offset_converts_later_times_to_it():
    frame = make_messages()
    frame["sent"] = frame.sent.str[:19] + "+09:00"
    inputs = make_dataset(frame).preprocessor
    first, second = inputs.transform_columns(
        {"sent": read_times(["2024-05-01T10:00+09:00", "2024-05-01T01:00Z"])}
    )
    np.testing.assert_array_equal(first, second)


def test_stored_feature_ignores_offsets():
    stored = {
        "column": "sent",
        "type": "date",
        "fill": 0,
        "scale": 1,
        "cycles": ["day"],
        "trend": False,
    }
    feature = deserialize(DatetimeFeature, stored)
    column = ParsedColumn(
        ColumnFormat("date"), np.array([6.0 * HOUR]), utc_offsets=np.array([HOUR])
    )
    np.testing.assert_allclose(
        feature.transform(feature.get_values(column), ArrayOps()), [[1, 0]], atol=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("in_utc", [False, True])
def test_target_is_learned_from_the_local_or_the_utc_hour(in_utc):
    model = {"auto": "fast", "trees": False}
    [accuracy] = compute_test_scores("accuracy", make_messages(2000, in_utc), model=model)
    assert accuracy > 0.96


@pytest.mark.slow
def test_flags_frames_and_saved_model_agree():
    model = train_on_dataframe(make_messages(), **SMALL_MODEL_CONFIG)
    times = ["2024-05-01T10:00:00+09:00", "2024-04-30T17:00:00-08:00"]  # one instant
    parsed = list(map(datetime.fromisoformat, times))
    expected = model.predict_proba({"sent": times}).to_numpy()
    assert abs(expected[0, 0] - expected[1, 0]) > 1e-4
    np.testing.assert_allclose(model.predict_proba({"sent": parsed}), expected, atol=1e-6)
    from_flags = run_cli_json("predict", "--run", model.path, "--sent", times[1])["probabilities"]
    np.testing.assert_allclose(list(from_flags.values()), expected[1], atol=1e-4)
    pairs = [[time.timestamp(), time.utcoffset().total_seconds()] for time in parsed]
    assert json.loads(Path(model.path, "signature.json").read_text())["inputs"]["sent"][
        "shape"
    ] == [None, 2]
    np.testing.assert_allclose(
        predict_with_saved_model(model.path, sent=pairs)["probabilities"], expected, atol=1e-5
    )
    assert model.explain({"sent": times[0]}, column="sent")
