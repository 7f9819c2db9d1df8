"""Error and speed of SHAP values against the shap library, and command wall times.

`--shapes` selects table names, or "commands" for the command timings.
"""

import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from annctl.data.readers.records import build_table_from_dataframe
from annctl.explain.explainer import Explainer, Explanation
from annctl.inference.predictor import Predictor
from annctl.runs.run import LITERT_FILE, Run
from benchmarks.accuracy.tables import train_on_table
from benchmarks.data.synthetic import write_table
from benchmarks.measurement import (
    PEERS_PYTHON,
    BenchmarkOptions,
    build_annctl_command,
    measure_interleaved,
    print_row,
    run_annctl,
    run_baseline,
    write_config,
)

_EXPLAINED_ROW_COUNT, _BACKGROUND_ROW_COUNT = 10, 100  # shap's default background size is 100.
_MAX_EXACT_COLUMNS = 12
_REFERENCE_EVALUATION_COUNT = 400_000


def run_benchmark(options: BenchmarkOptions) -> None:
    """Compares with shap on each table, then times the commands."""
    for name, (directory, spec) in options.filter_selected(options.load_suite()).items():
        train_on_table(directory, spec, "default", seed=0)
        compare_with_shap(name, Path("run"), directory)
    if options.is_selected("commands"):
        measure_commands()


def compare_with_shap(name: str, run_directory: Path, directory: Path) -> None:
    """Explains the same rows with annctl and shap, using the same background data and graph."""
    predictor = Predictor(Run.open(run_directory))
    background, test = (
        build_table_from_dataframe(
            pd.read_csv(directory / file).sample(row_count, random_state=0),
            predictor.run.read_options,
        )
        for file, row_count in (
            ("train.csv.gz", _BACKGROUND_ROW_COUNT),
            ("test.csv.gz", _EXPLAINED_ROW_COUNT),
        )
    )
    explainer, rows = (
        Explainer(predictor, background),
        predictor.preprocess(predictor.parse_table(test)),
    )
    explainer.explain(rows[0])
    start_time = time.process_time()
    explanations = [explainer.explain(row) for row in rows]
    seconds = (time.process_time() - start_time) / len(rows)
    reference_values = np.array(
        [
            _compute_reference_values(explainer, *pair)
            for pair in zip(rows, explanations, strict=True)
        ]
    )
    estimates = np.array([explanation.contributions[:, 0] for explanation in explanations])
    errors = np.abs(estimates - reference_values).max(axis=1) / np.abs(reference_values).max(axis=1)
    np.savez(
        "problem.npz",
        rows=rows,
        background=explainer.background.model_inputs,
        owners=explainer.feature_indices,
        outputs=[
            explanation.explained_output.class_indices[0] or 0 for explanation in explanations
        ],
        exact=reference_values,
    )
    arguments = run_directory / LITERT_FILE, "problem.npz", max(errors.mean(), 1e-5)
    shap_seconds = run_baseline("shap_explainers", *arguments, python=PEERS_PYTHON).result
    fastest = min(shap_seconds, key=shap_seconds.get)
    speedup = shap_seconds[fastest] / seconds
    print_row(
        f"{name}, {reference_values.shape[1]} columns",
        f"error {errors.mean():.1%}, at most {errors.max():.1%}",
        f"{1000 * seconds:.0f} ms of CPU per row",
        f"shap's {fastest} explainer {1000 * shap_seconds[fastest]:.0f} ms: {speedup:.1f}x",
    )


def _compute_reference_values(
    explainer: Explainer, row: np.ndarray, explanation: Explanation
) -> np.ndarray:
    """Returns exact Shapley values, or a high-budget independent estimate for a wide table."""
    column_count, background = len(explainer.columns), explainer.background
    if column_count > _MAX_EXACT_COLUMNS:
        reference_explainer = Explainer(explainer.predictor)
        reference_explainer.budget = replace(
            explainer.budget, max_column_evaluations=_REFERENCE_EVALUATION_COUNT
        )
        reference_explainer.background = replace(
            background, model_inputs=background.model_inputs[::-1], output=background.output[::-1]
        )
        return reference_explainer.explain(row, tolerance=1e-9).contributions[:, 0]
    coalitions = (np.arange(2**column_count)[:, None] >> np.arange(column_count)) % 2 == 1
    masked_batches = (
        np.where(coalitions[:, explainer.feature_indices], row, background_row)
        for background_row in background.model_inputs
    )
    outputs = [
        explanation.explained_output.extract_values(explainer.predictor.graph(batch))[:, 0]
        for batch in masked_batches
    ]
    coalition_sizes = coalitions.sum(axis=1, keepdims=True) - coalitions
    shapley_weights = 1 / np.array(
        [column_count * math.comb(column_count - 1, size) for size in range(column_count)]
    )
    return np.mean(outputs, axis=0) @ (
        shapley_weights[coalition_sizes] * np.where(coalitions, 1, -1)
    )


def measure_commands() -> None:
    """Times `predict` and `explain` on one row, and `report` for increasing column counts."""
    for column_count in (30, 250, 500, 1000, 2000):
        table_path = write_table("table", 5000, numeric_count=column_count - 4)
        config = write_config(data={"train": table_path, "target": "y"}, baselines=False)
        run_annctl("train", config, "--out", "run")
        command_lines = {"report": build_annctl_command("report", "--run", "run")}
        if column_count == 30:
            row = pd.read_csv(table_path, nrows=1).drop(columns="y").iloc[0]
            flags = [f"--{name}={value}" for name, value in row.items()]
            command_lines |= {
                name: build_annctl_command(name, "--run", "run", *flags)
                for name in ("predict", "explain")
            }
        for name, measurement in measure_interleaved(command_lines).items():
            print_row(f"{name}, {column_count:,} columns", measurement)
