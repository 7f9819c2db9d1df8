"""`annctl inspect`."""

from annctl.inference.predictor import Predictor
from annctl.inference.rows import parse_rows, predict_rows
from annctl.reports.results import InspectionResult, summarize_lineage
from annctl.runs.run import Run
from annctl.workflows.predict import resolve_image_alias


def run_inspection(run: Run, row: dict[str, str]) -> InspectionResult:
    """Collects the network's weights and, if `row` is not empty, each layer's activations."""
    predictor = Predictor(run)
    prediction, model_inputs = {}, None
    if row:
        rows = [resolve_image_alias(predictor, row)]
        [prediction] = predict_rows(predictor, rows, "flags", is_manual_entry=True)
        batch = parse_rows(predictor, rows, "flags", strict=False, is_manual_entry=True).batch
        model_inputs = predictor.preprocess(batch)[:]
    # Imported once the row is known to be valid, since it starts TensorFlow.
    from annctl.network.inspection import inspect_network

    network = inspect_network(run, model_inputs)
    return InspectionResult(
        str(run.path), run.record.parameter_count, prediction, network, summarize_lineage(run)
    )
