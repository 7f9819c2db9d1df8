"""Finds features that reveal a target, by their values or by where they are missing."""

import math
from collections.abc import Iterator

import numpy as np

from annctl.data.parsing.columns import ParsedColumn
from annctl.dataset.dataset import Dataset
from annctl.dataset.split import Split
from annctl.errors import quote_value
from annctl.features.quality_checks import (
    find_empty_cells,
    sort_rows_by_value,
)
from annctl.tasks.base import Task, has_target

_MAX_LEAK_P_VALUE = 1e-6


def detect_target_leakage(
    dataset: Dataset, sample: Split, features: dict[str, ParsedColumn]
) -> Iterator[str]:
    """Yields a warning for each of `features`, the columns of `sample`, that leaks a target."""
    if (
        not dataset.table.fitter.input_requirements.is_row_wise
        or len(dataset.preprocessor.features) < 2
    ):
        return
    for task, target_values in zip(dataset.tasks, sample.y_true_by_target, strict=True):
        is_labeled = has_target(target_values)
        if is_labeled.sum() < 30:
            continue
        target_name = quote_value(task.column) if len(dataset.tasks) > 1 else "the target"
        y_true = target_values[is_labeled]
        class_masks = _get_class_masks(task, y_true)
        for name, column in features.items():
            if not task.is_multilabel and _determines_target(
                column[is_labeled], y_true, bool(task.classes)
            ):
                cause = ""
            elif not (cause := _find_missingness_leak(column[is_labeled], class_masks)):
                continue
            yield (
                f"{quote_value(name)} alone gives {target_name} away{cause}. If it is not known at "
                "prediction time, list it as 'drop' under preprocessing."
            )


def _get_class_masks(task: Task, y_true: np.ndarray) -> dict[str, np.ndarray]:
    """Returns a row mask per class or label, or for a numeric target's zeros and non-zeros."""
    if not task.classes:
        return {"a target of 0": y_true == 0, "a target other than 0": y_true != 0}
    indicators = (
        y_true > 0 if task.is_multilabel else y_true[:, None] == np.arange(len(task.classes))
    )
    return dict(zip(map(quote_value, task.classes), indicators.T, strict=True))


def _find_missingness_leak(column: ParsedColumn, class_masks: dict[str, np.ndarray]) -> str:
    """Describes the class that the missingness of `column` reveals, or returns "" if none.

    A class is revealed if `column` is filled (or empty) in most of its rows and almost no others.
    """
    is_empty = find_empty_cells(column)
    if is_empty.all() or not is_empty.any():
        return ""
    for state, has_state in (("filled", ~is_empty), ("empty", is_empty)):
        state_count = int(has_state.sum())
        for class_name, in_class in class_masks.items():
            shared_count, class_count = int(in_class[has_state].sum()), int(in_class.sum())
            other_count, exception_count = len(in_class) - class_count, state_count - shared_count
            if shared_count <= class_count / 2 or not other_count:
                continue
            # A few exceptions are entry errors, unless chance explains so few.
            if exception_count > 0.05 * min(state_count, other_count * shared_count / class_count):
                continue
            log_p = (  # hypergeometric, as in Fisher's exact test
                _compute_log_binomial(class_count, shared_count)
                + _compute_log_binomial(other_count, exception_count)
                - _compute_log_binomial(len(in_class), state_count)
            )
            if log_p < math.log(_MAX_LEAK_P_VALUE):
                only = "almost only" if exception_count else "only"
                fraction = shared_count / class_count
                return f": it is {state} {only} for {class_name}, in {fraction:.0%} of those rows"
    return ""


def _compute_log_binomial(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def _determines_target(column: ParsedColumn, y_true: np.ndarray, is_classification: bool) -> bool:
    """Returns whether rows with adjacent values in `column` nearly always have the same target."""
    order, is_neighbor_pair = sort_rows_by_value(column)
    if is_neighbor_pair.sum() < len(y_true) / 2:
        return False
    if is_classification:
        change_count = np.count_nonzero(np.diff(y_true[order])[is_neighbor_pair]) - len(
            np.unique(y_true)
        )
        # The rows are already shuffled.
        random_change_count = np.count_nonzero(np.diff(y_true))
        return bool(random_change_count >= 10 and change_count <= 0.02 * random_change_count)
    ranks = np.searchsorted(np.sort(y_true), y_true) / len(y_true)
    rank_differences = np.diff(ranks[order])[is_neighbor_pair]
    return np.mean(rank_differences**2) < 0.002 * ranks.var() + 2 / len(y_true) ** 2
