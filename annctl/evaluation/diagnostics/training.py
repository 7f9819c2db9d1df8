"""Diagnoses a finished training: overfitting, and baselines that match or beat the model."""

import math
from collections.abc import Iterator

from annctl.metrics.registry import compute_metric_gain
from annctl.runs.scores import Scores, TargetMetrics
from annctl.tasks.targets import Target, Targets

NAIVE_BASELINE_DESCRIPTIONS = {
    "majority": "always predicting the same class",
    "same_tags": "always predicting the same labels",
    "mean": "always predicting the mean",
    "last_value": "repeating the last value",
    "seasonal_naive": "repeating the last season",
    "last_year": "repeating last year",
    "average": "always predicting an average",
}
TRAINED_BASELINE_DESCRIPTIONS = {
    "linear": "a linear model",
    "boosting": "gradient boosting",
    "isolation_forest": "an isolation forest",
}


def diagnose_training(
    scores: Scores, targets: Targets, history: list[dict[str, float]], best_epoch: int
) -> list[str]:
    """Returns warnings for the user. `history` has each epoch's logs, and is empty if untrained."""
    if not history:
        return []
    messages: list[str] = []
    for target, target_metrics in zip(targets, scores.targets.values(), strict=True):
        scope = f" on '{target.task.column}'" if len(targets) > 1 else ""
        messages += _describe_baselines(_compare_with_baselines(target, target_metrics), scope)
    return messages + _detect_overfitting(history, best_epoch)


def _compare_with_baselines(target: Target, target_metrics: TargetMetrics) -> dict[str, str | None]:
    """Finds the baselines that the model does not outperform.

    Returns:
        By baseline, the metric values that show the model to be worse, or None for a tie.
    """
    if target.task.column is None:  # No metric ranks models without labels.
        return {}
    metric_names = [target.task.get_primary_metric(target.decision)]
    if metric_names == ["accuracy"] and target.task.positive_class is not None:
        metric_names.append("roc_auc")  # On a rare class, accuracy alone says little.
    deficits: dict[str, str | None] = {}
    for baseline, reference in target_metrics.baselines.items():
        comparisons = [
            _compare_metric(name, target_metrics.metrics[name], reference[name])
            for name in metric_names
            if math.isfinite(reference.get(name, math.nan))
        ]
        if comparisons and not any(difference > 0 for difference, _ in comparisons):
            deficits[baseline] = min(comparisons)[1] if min(comparisons)[0] < 0 else None
    return deficits


def _compare_metric(name: str, value: float, reference: float) -> tuple[float, str]:
    """Returns the gain of `value` over `reference` at the printed precision, and both as text."""
    if math.isnan(value):
        return -math.inf, f"{name} undefined against {reference:.4g}"
    value = float(f"{value:.4g}")
    reference = float(f"{reference:.4g}")
    return compute_metric_gain(
        name, value, reference
    ), f"{name} {value:,.10g} against {reference:,.10g}"


def _describe_baselines(deficits: dict[str, str | None], scope: str) -> Iterator[str]:
    """Yields sentences on the result of `_compare_with_baselines`. `scope` names the target."""
    naive_names = [name for name in deficits if name in NAIVE_BASELINE_DESCRIPTIONS]
    if naive_names:
        name = next(filter(deficits.get, naive_names), naive_names[0])
        relation, values = (
            ("worse", f" ({deficits[name]})") if deficits[name] else ("no better", "")
        )
        hint = "Check the columns, or train for longer."
        yield (
            f"The model is {relation}{scope} than "
            f"{NAIVE_BASELINE_DESCRIPTIONS[name]}{values}. {hint}"
        )
    models = {
        TRAINED_BASELINE_DESCRIPTIONS[name]: values
        for name, values in deficits.items()
        if name in TRAINED_BASELINE_DESCRIPTIONS
    }
    if better := [f"{model} ({values})" for model, values in models.items() if values]:
        yield f"On these rows, this model is worse{scope} than {' and '.join(better)}."
    if not naive_names and (tied := [model for model, values in models.items() if not values]):
        verb = "does" if len(tied) == 1 else "do"
        yield f"On these rows, {' and '.join(tied)} {verb} as well{scope} as this model."


def _detect_overfitting(history: list[dict[str, float]], saved_epoch: int) -> list[str]:
    logs_by_epoch = {int(logs["epoch"]): logs for logs in history if "val_loss" in logs}
    if saved_epoch not in logs_by_epoch:
        return []
    best_logs = min(logs_by_epoch.values(), key=lambda logs: logs["val_loss"])
    saved_logs = logs_by_epoch[saved_epoch]
    relative_increase = saved_logs["val_loss"] / max(best_logs["val_loss"], 1e-9) - 1
    if (
        relative_increase <= 0.1
        or saved_logs["loss"] >= best_logs["loss"]
        or saved_epoch < best_logs["epoch"]
    ):
        return []
    return [
        f"The network overfits: validation loss was lowest at epoch {best_logs['epoch']:.0f} and "
        f"rose by {relative_increase:.0%} since. Set fit.early_stopping, or add Dropout."
    ]
