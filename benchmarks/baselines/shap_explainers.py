"""Prints the CPU seconds per row that each model-agnostic shap explainer needs to reach an error.

Arguments: GRAPH PROBLEM TARGET_ERROR

PROBLEM is an .npz file written by accuracy/explanations.py. Each explainer's budget doubles until
it reaches TARGET_ERROR or is slower than one that did.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import shap

sys.path.insert(0, str(Path(__file__).parents[2]))
from annctl.runs.litert_runner import LiteRTRunner

MAX_EXACT_COLUMNS = 12
graph, problem = LiteRTRunner(Path(sys.argv[1]).read_bytes()), dict(np.load(sys.argv[2]))
target_error = float(sys.argv[3])
feature_indices = problem["owners"]
reference_values = problem["exact"]
row_count, column_count = reference_values.shape

# A column may span several encoded features, so shap receives one code per column: the index of
# the first row with the same value. Equal values get equal codes, so shap can skip those columns.
all_rows = np.concatenate([problem["rows"], problem["background"]])
codes = np.empty((len(all_rows), column_count))
for column in range(column_count):
    column_values = all_rows[:, feature_indices == column]
    _, first_indices, inverse = np.unique(
        column_values, axis=0, return_index=True, return_inverse=True
    )
    codes[:, column] = first_indices[inverse]
rows, background = codes[:row_count], codes[row_count:]
masker = shap.maskers.Independent(background, max_samples=len(background))
output_index = 0


def predict_output(row_codes: np.ndarray) -> np.ndarray:
    """Decodes `row_codes` and returns the graph's output at `output_index`."""
    prepared = np.take_along_axis(all_rows, row_codes.astype(np.intp)[:, feature_indices], axis=0)
    return graph(prepared)[:, output_index].astype(float)


def measure_explainer(
    explainer: type, data: object, explain: Callable, budget: int
) -> tuple[float, float]:
    """Returns the mean error and the seconds per row, excluding setup and compilation."""
    global output_index
    seconds, errors = 0.0, []
    for row, output_index, expected in zip(rows, problem["outputs"], reference_values, strict=True):  # noqa: B007
        instance = explainer(predict_output, data)
        start_time = time.process_time()
        values = np.ravel(explain(instance, row[None], budget))
        seconds += time.process_time() - start_time
        errors.append(np.abs(values - expected).max() / np.abs(expected).max())
    return float(np.mean(errors)), seconds / row_count


def explain_with_call(explainer: Callable, row: np.ndarray, budget: int) -> np.ndarray:
    """Returns SHAP values through the `__call__` API of the newer explainers."""
    return explainer(row, max_evals=budget, batch_size=4096, silent=True).values


def explain_with_shap_values(
    explainer: shap.KernelExplainer, row: np.ndarray, budget: int
) -> np.ndarray:
    """Returns SHAP values through `shap_values`. The default `l1_reg` keeps only 10 columns."""
    return explainer.shap_values(row, nsamples=budget, l1_reg=False, silent=True)


EXPLAINERS = {
    "exact": (shap.ExactExplainer, masker, explain_with_call, 2**column_count),
    "kernel": (shap.KernelExplainer, background, explain_with_shap_values, 4 * column_count),
    "permutation": (shap.PermutationExplainer, masker, explain_with_call, 2 * column_count + 1),
    "sampling": (shap.SamplingExplainer, background, explain_with_shap_values, 200 * column_count),
}
np.random.seed(0)
seconds_by_explainer: dict[str, float] = {}
for name, (explainer, data, explain, budget) in EXPLAINERS.items():
    if name == "exact" and column_count > MAX_EXACT_COLUMNS:
        continue
    explain(explainer(predict_output, data), rows[:1], budget)  # Numba compiles on the first call.
    error, seconds = measure_explainer(explainer, data, explain, budget)
    while error > target_error and seconds < min(seconds_by_explainer.values(), default=np.inf):
        previous, budget = (error, seconds), 2 * budget
        error, seconds = measure_explainer(explainer, data, explain, budget)
        if error <= target_error:  # Interpolate between the last two budgets in log-log space.
            errors, times = np.log([[max(error, 1e-9), previous[0]], [seconds, previous[1]]])
            seconds = float(np.exp(np.interp(np.log(target_error), errors, times)))
    if error <= target_error:
        seconds_by_explainer[name] = seconds
print(json.dumps(seconds_by_explainer))
