"""The runs from which a warm start descends."""

from typing import Any

from annctl.config.values import ensure_list
from annctl.runs.record import Ancestor
from annctl.runs.run import KERAS_MODEL_FILE, Run


def describe_ancestor(run: Run) -> Ancestor:
    """Returns the entry for `run` in the lineage of a run that starts from it."""
    record = run.record
    data_config: dict[str, Any] = record.config["data"]
    return Ancestor(
        path=str(run.path),
        name=record.name,
        job_key=record.job_key,
        model_checksum=record.checksums[KERAS_MODEL_FILE],
        created_at=record.created_at,
        row_count=record.refit.row_count if record.refit else record.row_counts["train"],
        data=record.data,
        missing_markers=data_config["missing"],
        fold_count=record.config["fit"].get("ensemble_folds"),
        group_column=" + ".join(ensure_list(data_config.get("group") or [])) or None,
    )
