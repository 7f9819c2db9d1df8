"""Compares the minimal config with a baseline script on tasks beyond tabular classification.

Both train on a small and a large dataset and are scored on held-out rows. The models trained on the
large dataset are then timed on each interface. `--shapes` selects tasks by name.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn import metrics

from benchmarks.accuracy.multilabel import compute_multilabel_error
from benchmarks.data import synthetic, synthetic_series
from benchmarks.interfaces import (
    Workload,
    build_predict_command,
    measure_run,
    measure_script,
    print_speedups,
)
from benchmarks.measurement import (
    PEERS_PYTHON,
    BenchmarkOptions,
    build_baseline_command,
    measure_command,
    print_row,
    run_annctl,
    write_config,
)

_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_HISTORY_LENGTH, _HORIZON = 30, 6
_DEFAULT_WORKLOAD = Workload("test.csv")


@dataclass(frozen=True)
class TaskBenchmark:
    """The data, config, baseline and error metric of one task.

    Attributes:
        sizes: Small and large dataset size, in rows or series.
        make_data: Generates a dataset from a size and a seed.
        script: Name of the baseline module.
        compute_error: Scores the contents of a prediction file.
        data: Keys of the config's `data` section.
        sections: Other config sections.
        script_options: Extra arguments of the baseline's `fit`.
        python: Interpreter that runs the baseline.
        workload: Input for scoring and timing.
    """

    sizes: tuple[int, int]
    make_data: Callable[..., pd.DataFrame]
    script: str
    compute_error: Callable[[pd.DataFrame], float]
    data: dict[str, Any] = field(default_factory=lambda: {"target": "y"})
    sections: dict[str, Any] = field(default_factory=dict)
    script_options: tuple[str, ...] = ()
    python: Path | str = sys.executable
    workload: Workload = _DEFAULT_WORKLOAD


def _compute_interval_score(rows: pd.DataFrame) -> float:
    lower, upper = rows.prediction_lower, rows.prediction_upper
    miss_distance = (rows.y - rows.y.clip(lower, upper)).abs()
    return float((upper - lower + 20 * miss_distance).mean())


def _compute_auc_error(rows: pd.DataFrame) -> float:
    [probability_column] = rows.filter(like="probability_class1")
    return 1 - metrics.roc_auc_score(
        rows.y, rows[probability_column], sample_weight=rows.get("weight")
    )


def _make_history(series_count: int, seed: int) -> pd.DataFrame:
    months = synthetic_series.make_monthly_series(seed, series_count, _HISTORY_LENGTH + _HORIZON)
    return months.groupby("series").head(_HISTORY_LENGTH)


def _compute_forecast_error(rows: pd.DataFrame) -> float:
    months = synthetic_series.make_monthly_series(
        1, rows.series.nunique(), _HISTORY_LENGTH + _HORIZON
    )
    actual = months.groupby("series").tail(_HORIZON).value
    predicted = rows.sort_values(["series", "step"]).prediction
    return float(metrics.mean_absolute_percentage_error(actual, predicted))


TASK_BENCHMARKS = {
    "regression": TaskBenchmark(
        (2000, 100_000),
        synthetic.make_regression_table,
        "lightgbm_regression",
        _compute_interval_score,
    ),
    "two targets with weights": TaskBenchmark(
        (2000, 100_000),
        synthetic.make_multi_target_table,
        "lightgbm_multi_target",
        _compute_auc_error,
        {"target": ["y", "y2"], "weight": "weight"},
    ),
    "multi-label": TaskBenchmark(
        (2000, 30_000),
        synthetic.make_multilabel_texts,
        "tfidf_multilabel",
        compute_multilabel_error,
    ),
    "image and tabular": TaskBenchmark(
        (300, 2000), synthetic.make_multimodal_table, "keras_multimodal", _compute_auc_error
    ),
    "forecast": TaskBenchmark(
        (100, 10_000),
        _make_history,
        "lightgbm_forecast",
        _compute_forecast_error,
        {"target": "value", "time": "time", "group": "series", "horizon": _HORIZON},
        workload=Workload("test.csv", _HISTORY_LENGTH, _HISTORY_LENGTH * 10_000, "forecast"),
    ),
    "frozen encoder": TaskBenchmark(
        (200, 1500),
        partial(synthetic.make_texts, mean_word_count=15),
        "linear_embeddings",
        _compute_auc_error,
        sections={
            "preprocessing": {"text": {"type": "text", "encoder": _ENCODER}},
            "fit": {"fine_tune": {"layers": 0}},
        },
        script_options=(_ENCODER,),
        python=PEERS_PYTHON,
        workload=Workload("test.csv", large_row_count=200),
    ),
}


def run_benchmark(options: BenchmarkOptions) -> None:
    """Trains and times each selected task."""
    # Start with an empty embedding cache.
    os.environ["HF_ASSETS_CACHE"] = tempfile.mkdtemp(dir=".")
    for name, task in options.filter_selected(TASK_BENCHMARKS).items():
        print_row(f"\n### {name}")
        if not Path(task.python).exists():
            print_row("skipped: the baseline needs 'make bench-peers'")
            continue
        task.make_data(task.sizes[-1], seed=1).to_csv(task.workload.path, index=False)
        for size in task.sizes:
            _train_and_compare(task, size)
        baseline = measure_script(task.script, task.workload, task.python)
        print_speedups("default", measure_run("run", task.workload), baseline)


def _train_and_compare(task: TaskBenchmark, size: int) -> None:
    task.make_data(size, seed=0).to_csv("train.csv", index=False)
    config = write_config(data={"train": "train.csv", **task.data}, **task.sections)
    measurement = run_annctl("train", config, "--out", "run")
    measure_command(build_predict_command("run", task.workload))
    annctl_error = task.compute_error(pd.read_csv("out.csv"))

    build_script_command = partial(
        build_baseline_command, "runner", task.script, python=task.python
    )
    baseline = measure_command(build_script_command("train", "train.csv", *task.script_options))
    measure_command(build_script_command("predict", task.workload.path, "out.csv"))
    baseline_error = task.compute_error(pd.read_csv("out.csv"))
    print_row(
        f"train on {size:,}",
        f"annctl {measurement}, error {annctl_error:.4g}",
        f"script {baseline}, error {baseline_error:.4g}",
        f"{baseline.seconds / measurement.seconds:.2f}x",
    )
