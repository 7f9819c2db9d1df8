"""`annctl predict` for one row that is given as flags."""

import logging
from typing import Any

from annctl.config.sources import Source
from annctl.data.readers.sources import read_table
from annctl.errors import UserError
from annctl.explain.explainer import Explainer
from annctl.explain.top_attributions import TopAttributions
from annctl.inference.predictor import Predictor
from annctl.inference.rows import predict_rows
from annctl.runs.run import Run

log = logging.getLogger(__name__)


def create_predictor(run: Run, threshold: float | None, device: str) -> Predictor:
    """Creates the predictor for `--device`, which is "cpu" or "gpu"."""
    if device not in ("cpu", "gpu"):
        raise UserError(f"--device {device}: expected cpu or gpu.")
    predictor = Predictor(run, threshold)
    if device == "gpu":
        from annctl.inference.gpu_graph import load_gpu_graph
        from annctl.training.gpus import require_gpu

        require_gpu()
        predictor.graph = load_gpu_graph(run)
    return predictor


def create_top_attributions(
    predictor: Predictor, top_k: int | None, background_source: Source | None
) -> TopAttributions | None:
    """Sets up `--reasons top_k`. Returns None if `top_k` is None."""
    if top_k is None:
        if background_source is not None:
            raise UserError("--data is the background data of --reasons.", "Add --reasons N.")
        return None
    top_attributions = TopAttributions(create_explainer(predictor, background_source), top_k)
    background = top_attributions.explainer.background
    log.info(f"Feature attributions are relative to {background.describe()}.")
    return top_attributions


def create_explainer(predictor: Predictor, background_source: Source | None) -> Explainer:
    """Creates an explainer with the given background data, or with synthetic data if None."""
    if background_source is None:
        return Explainer(predictor)
    return Explainer(predictor, read_table([background_source], predictor.run.read_options))


def predict_from_flags(
    predictor: Predictor,
    row: dict[str, str],
    strict: bool,
    top_attributions: TopAttributions | None = None,
) -> dict[str, Any]:
    """Predicts one row from the command line. With `strict`, no column may be omitted."""
    rows = [resolve_image_alias(predictor, row)]
    if top_attributions:
        [result] = top_attributions.predict_with_attributions(
            rows, "flags", strict, is_manual_entry=True
        )
    else:
        [result] = predict_rows(predictor, rows, "flags", strict, is_manual_entry=True)
    for note in result["notes"]:
        log.warning(note)
    return result | {"run": str(predictor.run.path)}


def resolve_image_alias(predictor: Predictor, row: dict[str, str]) -> dict[str, str]:
    """Renames `--image` in `row` to the run's only image column.

    Raises:
        UserError: If the run cannot predict from a single row, or both names are given.
    """
    predictor.validate_not_forecast()
    preprocessor = predictor.run.preprocessor
    if preprocessor.window:
        raise UserError(
            f"This run predicts from the {preprocessor.window} preceding rows, "
            "which flags cannot give.",
            "Use --input FILE, ending in a row whose target is empty.",
        )
    resolved_row = {preprocessor.image_alias.get(name, name): value for name, value in row.items()}
    if len(resolved_row) < len(row):
        [(alias, column)] = preprocessor.image_alias.items()
        raise UserError(f"--{alias} and --{column} name the same column.", "Give one of them.")
    return resolved_row
