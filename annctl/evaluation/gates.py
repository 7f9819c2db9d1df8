"""Checks a config's quality gates. A gate fails on an undefined value or on too little data."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from annctl.calibration.temperature import compute_effective_sample_size
from annctl.data.categorical_array import build_category_index, normalize_category
from annctl.evaluation.bootstrap import compute_improvement_lower_bound
from annctl.evaluation.target_metrics import OTHER_GROUPS, TargetRows, compute_max_gap
from annctl.metrics.registry import compute_metric_gain
from annctl.names import normalize_column_name
from annctl.runs.record import InputIssueCounts
from annctl.runs.scored_rows import ScoredRows
from annctl.runs.scores import Bound, GateResult
from annctl.tasks.capabilities import ProbabilisticTask
from annctl.tasks.predictions import LabeledPredictions

# Returns None if the row is invalid.
RowPredictor = Callable[[dict[str, Any]], dict[str, Any] | None]

_ROUNDING_TOLERANCE = 1e-12  # An accuracy of 28/40 must pass a limit of 0.7.
_MAX_LISTED_GROUP_COUNT = 50
_MAX_FAILED_FRACTION = 0.1
_MIN_TARGET_ROW_COUNT = 20


@dataclass(frozen=True)
class StoredGate:
    """One entry of a config's `gates`. It mirrors the pydantic schema, which is slow to import."""

    name: str
    min: float | None = None
    max: float | None = None
    target: str | None = None
    label: str | None = None
    slice: str | None = None
    max_gap: float | None = None
    column: str | None = None
    row: dict[str, Any] | None = None
    prediction: str | None = None

    @classmethod
    def parse_all(cls, config: dict[str, Any]) -> list[Self]:
        """Returns the gates of a resolved config."""
        return [
            cls(name, **{key.replace("class", "label"): value for key, value in options.items()})
            for name, entries in config["gates"].items()
            for options in entries
        ]


def check_gates(
    gates: list[StoredGate],
    scored_rows: ScoredRows,
    targets: list[TargetRows],
    predict_row: RowPredictor,
    allow_training_rows: bool,
    evaluation_row_count: int,
) -> Iterator[GateResult]:
    """Yields the results of each gate.

    Args:
        gates: The gates to check.
        scored_rows: All evaluated rows.
        targets: The same rows, for each target.
        predict_row: Predicts the row of an `expect` gate.
        allow_training_rows: Whether gates may pass on rows that the run was trained on.
        evaluation_row_count: The size of the run's own evaluation split, which always suffices.
    """
    unseen_count = (
        len(scored_rows)
        if allow_training_rows or scored_rows.in_training_set is None
        else int((~scored_rows.in_training_set).sum())
    )
    data_problem = _find_data_problem(
        scored_rows, unseen_count, min(_MIN_TARGET_ROW_COUNT, evaluation_row_count)
    )
    unseen_targets = (
        targets
        if unseen_count in (0, len(scored_rows))
        else [target.select_unseen() for target in targets]
    )
    for gate in gates:
        if gate.name in ("missing_share", "unknown_share"):
            yield from _check_input_fraction(gate, scored_rows.input_issue_counts)
            continue
        for target in _select_targets(gate, unseen_targets):
            column = target.predictions.task.column
            failure_reason = data_problem or _find_sample_size_problem(target, unseen_count)
            for result in _check_gate(gate, target, predict_row, failure_reason):
                prefixed_result = replace(result, name=f"{column}: {result.name}", target=column)
                yield prefixed_result if len(targets) > 1 else result


def _select_targets(gate: StoredGate, targets: list[TargetRows]) -> list[TargetRows]:
    """Returns the gate's target, or those with its metric and class, or else all, which fail."""
    if gate.target:
        requested_name = normalize_column_name(gate.target)
        return [
            target
            for target in targets
            if normalize_column_name(target.predictions.task.column or "") == requested_name
        ]
    matching = [target for target in targets if gate.name in target.predictions.get_metric_names()]
    if gate.label is not None:
        key = normalize_category(gate.label)
        matching = [
            target
            for target in matching
            if key in build_category_index(target.predictions.task.classes)
        ]
    return matching or targets


def _check_gate(
    gate: StoredGate, target: TargetRows, predict_row: RowPredictor, failure_reason: str | None
) -> list[GateResult]:
    if gate.row is not None:
        return list(_check_expectation(gate, predict_row(gate.row), target.predictions))
    if not len(target):
        results = list(_check_bounds(gate.name, math.nan, gate)) or [
            _check_gap(gate, gate.name, math.nan)
        ]
        return [result.failed_if("No row has this target.") for result in results]
    check = _check_beats_baseline if gate.name == "beats_baseline" else _check_metric
    return [result.failed_if(failure_reason) for result in check(gate, target)]


def _find_sample_size_problem(target: TargetRows, unseen_count: int) -> str | None:
    """Returns a failure reason if missing targets or uneven weights leave too few rows."""
    if len(target) < min(_MIN_TARGET_ROW_COUNT, unseen_count / 2):
        return f"Only {len(target):,} of {unseen_count:,} rows have this target."
    effective_count = compute_effective_sample_size(target.predictions.sample_weight)
    if effective_count < min(_MIN_TARGET_ROW_COUNT, len(target) / 10):
        return f"The weights make {len(target):,} rows count like {effective_count:.0f}."
    return None


def _find_data_problem(
    scored_rows: ScoredRows, unseen_count: int, min_row_count: int
) -> str | None:
    """Returns the reason why no metric gate can pass on these rows, if there is one."""
    failed_count = scored_rows.exclusions.failed_row_count
    total_count = len(scored_rows) + failed_count + scored_rows.exclusions.unlabeled_row_count
    if not unseen_count:
        return "The run trained on all of these rows. A gate needs rows that were held out."
    if failed_count > _MAX_FAILED_FRACTION * total_count:
        return f"{failed_count:,} of {total_count:,} rows got no prediction."
    if unseen_count < total_count / 2:
        return (
            f"Only {unseen_count:,} of {total_count:,} rows have a target and are new to the run."
        )
    if len(scored_rows) < min_row_count:
        return f"A gate needs {min_row_count} labelled rows, and got {len(scored_rows)}."
    return None


def _check_bounds(name: str, value: float, gate: StoredGate) -> Iterator[GateResult]:
    if gate.min is not None:
        yield _make_gate_result(name, value, "min", gate.min, margin=value - gate.min)
    if gate.max is not None:
        yield _make_gate_result(name, value, "max", gate.max, margin=gate.max - value)


def _check_gap(gate: StoredGate, name: str, gap: float) -> GateResult:
    limit = gate.max_gap or 0
    return _make_gate_result(
        f"{name} gap across {gate.slice}", gap, "max", limit, margin=limit - gap
    )


def _make_gate_result(
    name: str, value: float, bound: Bound, limit: float, margin: float
) -> GateResult:
    return GateResult(
        name, value, bound, limit, margin, passed=bool(margin >= -_ROUNDING_TOLERANCE)
    )


def _compute_gate_metric(gate: StoredGate, predictions: LabeledPredictions) -> float:
    if gate.label is None:
        return predictions.compute_metric(gate.name)
    class_index = build_category_index(predictions.task.classes).get(normalize_category(gate.label))
    if class_index is None or predictions.class_scores is None:
        return math.nan
    return float(
        predictions.class_scores.compute_per_class_metrics(predictions.sample_weight)[gate.name][
            class_index
        ]
    )


def _check_metric(gate: StoredGate, target: TargetRows) -> list[GateResult]:
    name = gate.name if gate.label is None else f"{gate.name} of {gate.label}"
    if gate.slice is None:
        return list(_check_bounds(name, _compute_gate_metric(gate, target.predictions), gate))
    column = next(
        slice_name
        for slice_name in target.scored_rows.slice_values
        if normalize_column_name(slice_name) == normalize_column_name(gate.slice)
    )
    values = {
        group: _compute_gate_metric(gate, predictions)
        for group, predictions in target.split_by_group(column).items()
    }
    results = [
        result
        for group, value in values.items()
        for result in _check_bounds(f"{name} where {column} is {group}", value, gate)
    ]
    if len(values) > _MAX_LISTED_GROUP_COUNT:  # All are checked; only the worst are listed.
        results.sort(key=lambda result: float(np.nan_to_num(result.margin or 0, nan=-np.inf)))
        results = results[:_MAX_LISTED_GROUP_COUNT]
    if gate.max_gap is not None:
        gap = compute_max_gap(values) if len(values) > 1 else math.nan
        results.append(_check_gap(replace(gate, slice=column), name, gap))
    if OTHER_GROUPS in values and len(values) > _MAX_LISTED_GROUP_COUNT:
        reason = "The run stored its rarer groups as one. Give its test rows with --data."
        return [result.failed_if(reason) for result in results]
    return results


def _check_beats_baseline(gate: StoredGate, target: TargetRows) -> list[GateResult]:
    """Checks the improvement over the best naive baseline, and that it is significant."""
    predictions, metric_name = target.predictions, target.primary_metric
    baselines = target.predict_naive_baselines().values()
    improvements = [
        compute_metric_gain(
            metric_name,
            predictions.compute_metric(metric_name),
            baseline.compute_metric(metric_name),
        )
        for baseline in baselines
    ]
    [result] = _check_bounds(
        f"{metric_name} gain over the baseline", min(improvements, default=math.nan), gate
    )
    lower_bounds = (
        compute_improvement_lower_bound(predictions, baseline, metric_name)
        for baseline in baselines
    )
    if result.passed and not all(bound > 0 for bound in lower_bounds):
        return [
            result.failed_if(f"The improvement is not significant on {len(predictions):,} rows.")
        ]
    return [result]


def _check_input_fraction(gate: StoredGate, input_counts: InputIssueCounts) -> Iterator[GateResult]:
    """Checks the missing or unknown fraction of the gate's column, or of the worst column."""
    counts = input_counts["missing"] if gate.name == "missing_share" else input_counts["unknown"]
    columns = input_counts["columns"]
    if gate.column:
        columns = [
            column
            for column in columns
            if normalize_column_name(column) == normalize_column_name(gate.column)
        ]
    worst_column = max(columns, key=lambda column: counts.get(column, 0), default=None)
    fraction = (
        math.nan if worst_column is None else counts.get(worst_column, 0) / input_counts["rows"]
    )
    name = f"{gate.name} of {gate.column or worst_column}" if fraction or gate.column else gate.name
    return _check_bounds(name, fraction, gate)


def _check_expectation(
    gate: StoredGate, result: dict[str, Any] | None, predictions: LabeledPredictions
) -> Iterator[GateResult]:
    """Checks an `expect` gate. Its bounds apply to the value, anomaly score or probability."""
    task = predictions.task
    result = result or {"prediction": math.nan}
    result = result["targets"][task.column] if "targets" in result else result
    name = "expect " + ", ".join(f"{column}={value}" for column, value in (gate.row or {}).items())
    actual, expected = result["prediction"], gate.prediction
    if expected is not None:
        yield GateResult(
            name, actual, "is", expected, None, task.is_same_prediction(str(actual), expected)
        )
    if isinstance(task, ProbabilisticTask) and "probabilities" in result:  # Absent on failure.
        probability_by_key = {
            normalize_category(label): probability
            for label, probability in result["probabilities"].items()
        }
        classes = task.parse_classes(expected or task.positive_class or "")
        actual = min(
            (
                probability_by_key.get(normalize_category(class_name), math.nan)
                for class_name in classes
            ),
            default=math.nan,
        )
    yield from _check_bounds(name, result.get("score", actual), gate)
