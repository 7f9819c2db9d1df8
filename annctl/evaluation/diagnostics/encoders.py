"""Suggests a pretrained encoder where one would most likely help."""

from annctl.config.schema import Config
from annctl.errors import format_quoted_list
from annctl.features.capabilities import PretrainedFeature
from annctl.features.pretrained.registry import PRETRAINED_FEATURES_BY_TYPE
from annctl.runs.record import RunRecord
from annctl.runs.scores import Scores

_MAX_TRAINING_ROW_COUNT = 50_000  # With more rows, training from scratch closes much of the gap.
_NEAR_PERFECT_SCORE = 0.97


def suggest_pretrained_encoder(config: Config, record: RunRecord, scores: Scores) -> list[str]:
    """Returns at most one message on text and image columns that `auto` trained from scratch."""
    from_scratch = [
        feature
        for feature in record.preprocessor.features
        if feature.type in PRETRAINED_FEATURES_BY_TYPE
        and not isinstance(feature, PretrainedFeature)
    ]
    if (
        config.model.layers
        or not from_scratch
        or record.row_counts["train"] > _MAX_TRAINING_ROW_COUNT
    ):
        return []
    target_scores = (
        target_metrics.metrics.get("accuracy", target_metrics.metrics.get("r2"))
        for target_metrics in scores.targets.values()
    )
    if all((score or 0) >= _NEAR_PERFECT_SCORE for score in target_scores):
        return []
    columns = format_quoted_list(feature.column for feature in from_scratch)
    return [
        "With this few rows, a pretrained model often makes far fewer errors. To try one on "
        f"{columns}, write {{type: {from_scratch[0].type}, encoder: auto}} under preprocessing; "
        "it needs the 'pretrained' extra and a download."
    ]
