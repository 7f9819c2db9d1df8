"""Prints the latency in seconds of a small and a large batch, with the model already loaded.

Arguments: INTERFACE MODEL DATA_PATH SMALL_ROW_COUNT LARGE_ROW_COUNT

MODEL is a run directory or the name of a baseline script. A script's latency includes its
preprocessing.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.baselines.runner import load_model, load_predictor
from benchmarks.measurement import measure_call_seconds

Call = Callable[[], object]


def make_python_call(run_directory: str, rows: pd.DataFrame) -> Call:
    """Returns a call of annctl's Python API on `rows`."""
    import annctl

    model = annctl.load(run_directory)
    return partial(model.forecast if model.task == "forecast" else model.predict, rows)


def make_saved_model_call(run_directory: str, rows: pd.DataFrame) -> Call:
    """Returns a call of the SavedModel's default signature on `rows`."""
    arrays = (
        _build_windows(rows, read_signatures(run_directory)["inputs"])
        if "series" in rows
        else _to_arrays(rows)
    )
    return partial(_load_signature(run_directory, "serving_default"), arrays)


def make_compact_call(run_directory: str, rows: pd.DataFrame) -> Call:
    """Returns a call of the compact signature, including stacking the numeric columns."""
    numeric_input = read_signatures(run_directory)["compact"]["numbers"]
    serve = _load_signature(run_directory, "compact")
    other_inputs = _to_arrays(rows.drop(columns=numeric_input["columns"]))
    return lambda: serve(
        {numeric_input["name"]: rows[numeric_input["columns"]].to_numpy(float), **other_inputs}
    )


def make_script_call(name: str, rows: pd.DataFrame) -> Call:
    """Returns a call of the baseline script `name` on `rows`."""
    return partial(load_predictor(name), rows)


def make_keras_model_call(name: str, rows: pd.DataFrame) -> Call:
    """Returns a direct call of the Keras baseline's model, without decoding class labels."""
    from benchmarks.baselines.keras_script import encode_inputs

    model, transformer, _ = load_model(name)
    return lambda: model.predict_on_batch(encode_inputs(transformer, rows))


def make_keras_export_call(name: str, rows: pd.DataFrame) -> Call:
    """Returns a call of the SavedModel that the Keras baseline exported."""
    import tensorflow as tf

    from benchmarks.baselines.keras_script import SAVED_MODEL_PATH, encode_inputs

    _, transformer, _ = load_model(name)
    loaded, rows = tf.saved_model.load(SAVED_MODEL_PATH), load_image_bytes(rows)
    return lambda: loaded.serve(encode_inputs(transformer, rows))


def read_inputs(data_path: str, row_count: int) -> pd.DataFrame:
    """Reads the first `row_count` rows, without the target and weight columns."""
    return pd.read_csv(data_path, nrows=row_count).drop(
        columns=["y", "y2", "weight"], errors="ignore"
    )


def load_image_bytes(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns `rows` with any image paths replaced by the files' bytes."""
    if "image" not in rows:
        return rows
    return rows.assign(image=[Path(path).read_bytes() for path in rows.image])


def read_signatures(run_directory: str) -> dict[str, Any]:
    """Returns the run's parsed signature.json."""
    return json.loads(Path(run_directory, "signature.json").read_text())


def _load_signature(run_directory: str, name: str) -> Callable[[dict[str, np.ndarray]], object]:
    """Returns a function that converts arrays to tensors and calls the signature `name`."""
    import tensorflow as tf

    loaded = tf.saved_model.load(f"{run_directory}/saved_model")
    return lambda arrays: loaded.signatures[name](
        **{key: tf.constant(arrays[key]) for key in arrays}
    )


def _to_arrays(rows: pd.DataFrame) -> dict[str, np.ndarray]:
    return {name: column.to_numpy() for name, column in load_image_bytes(rows).items()}


def _build_windows(rows: pd.DataFrame, inputs: dict[str, Any]) -> dict[str, np.ndarray]:
    """Converts monthly series to the padded input windows of a forecast SavedModel."""
    wide, window = rows.pivot(index="series", columns="time", values="value"), inputs["value"]
    padded = np.pad(wide.to_numpy(), [(0, 0), (window["shape"][1], 0)], constant_values=np.nan)
    arrays = {"value": padded[:, -window["shape"][1] :]}
    if "time" in inputs:
        first_month = np.datetime64(wide.columns[-1], "M") - window["shape"][1] + 1
        months = first_month + np.arange(inputs["time"]["shape"][1])
        arrays["time"] = np.tile(months.astype("datetime64[s]").astype(float), (len(wide), 1))
    return arrays


_CALL_FACTORIES: dict[str, Callable[[str, pd.DataFrame], Call]] = {
    "python": make_python_call,
    "saved_model": make_saved_model_call,
    "compact": make_compact_call,
    "script": make_script_call,
    "keras_model": make_keras_model_call,
    "keras_export": make_keras_export_call,
}

if __name__ == "__main__":
    interface, model, data_path, small_row_count, large_row_count = sys.argv[1:]
    frame = read_inputs(data_path, int(large_row_count))
    calls = (
        _CALL_FACTORIES[interface](model, rows) for rows in (frame[: int(small_row_count)], frame)
    )
    print(json.dumps([measure_call_seconds(call) for call in calls]))
