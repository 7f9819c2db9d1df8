"""`annctl drift`."""

from collections.abc import Sequence

import numpy as np

from annctl.config.sources import Source
from annctl.data.readers.sources import read_chunks, read_table
from annctl.dataset.exclusions import UNREADABLE_IMAGE, RowExclusions
from annctl.errors import UserError, suggest_closest_option
from annctl.evaluation.drift import DEFAULT_MIN_SHIFT, DriftDetector
from annctl.evaluation.drift_reference import (
    list_feature_sets,
    load_drift_reference,
    parse_features,
    predict_outputs,
)
from annctl.evaluation.drift_sets import FeatureSets, decode_predictions
from annctl.evaluation.results import DriftResult
from annctl.features.quality_checks import is_date_format
from annctl.inference.predictor import Predictor
from annctl.names import normalize_column_name
from annctl.reason_codes import format_row_counts
from annctl.runs.run import Run

_MIN_ROW_COUNT = 20


def run_drift(
    run: Run,
    source: Source,
    columns: Sequence[str] = (),
    ignored_columns: Sequence[str] = (),
    min_shift: float = DEFAULT_MIN_SHIFT,
    check_predictions: bool | None = None,
) -> DriftResult:
    """Tests the features and the predictions of `source` for drift since the training of `run`.

    Args:
        run: The run whose training data is the reference.
        source: The new rows.
        columns: The features to check. By default, all.
        ignored_columns: The features not to check.
        min_shift: The smallest change in a fraction of the rows that counts as drift.
        check_predictions: By default true, unless `columns` are given or `run` is a forecast.
    """
    if not 0 <= min_shift <= 1:  # Also for NaN, with which nothing would drift.
        raise UserError(f"--min-shift {min_shift}: expected a fraction from 0 to 1.")
    if check_predictions and run.is_forecast:
        problem = f"--predictions: {run.path} forecasts whole series, and does not predict rows."
        raise UserError(problem, "'annctl evaluate --data FILE' scores its forecasts.")
    if check_predictions is None:
        check_predictions = not columns and not run.is_forecast
    feature_sets, predictor = _select_features(run, columns, ignored_columns), Predictor(run)
    reference = load_drift_reference(predictor, check_predictions)
    check_predictions = check_predictions and bool(reference.prediction_counts)
    if not feature_sets and not check_predictions:
        raise UserError("No column is left to check.", "Remove an --ignore.")
    detector = DriftDetector(feature_sets, reference, min_shift)
    row_count, exclusions = _count_rows(detector, predictor, source, check_predictions)
    exclusions.log_warnings(row_count, str(source))
    if not row_count:
        raise UserError(f"{source} has no readable rows.")
    column_results, prediction_results = detector.compute_drift()
    has_drifted = any(
        result["drifted"] for result in (*column_results.values(), *prediction_results.values())
    )
    if row_count < _MIN_ROW_COUNT and not has_drifted:
        problem = f"{source} has {row_count} readable rows, too few to rule out drift."
        raise UserError(problem, f"Give at least {_MIN_ROW_COUNT} rows.")
    predicted_count = min((counts[-1] for counts in detector.prediction_counts.values()), default=0)
    if check_predictions and predicted_count < _MIN_ROW_COUNT and not has_drifted:
        problem = f"{predicted_count} rows of {source} get a prediction, too few to rule out drift."
        raise UserError(problem, "'annctl predict --input FILE' says why, or add --no-predictions.")
    return DriftResult(
        run=str(run.path),
        row_count=row_count,
        excluded_row_counts=format_row_counts(exclusions.row_counts),
        drifted_columns=[name for name, result in column_results.items() if result["drifted"]],
        columns=column_results,
        predictions=prediction_results,
        passed=not has_drifted,
    )


def _select_features(
    run: Run, columns: Sequence[str], ignored_columns: Sequence[str]
) -> list[FeatureSets]:
    preprocessor, time_column = run.preprocessor, run.record.config["data"].get("time")
    features = list(preprocessor.features_by_column)
    included = {_resolve_column_name("--column", name, features) for name in columns}
    # A retraining may drop a column that a pipeline ignores.
    known_columns = [*features, *run.record.dropped_columns]
    ignored = {_resolve_column_name("--ignore", name, known_columns) for name in ignored_columns}
    # A numeric time column always drifts. Dates are checked only for missing values.
    time_columns = time_column if isinstance(time_column, list) else [time_column]
    ignored |= {
        name
        for name in preprocessor.features_by_column.keys() & time_columns
        if name not in included and not is_date_format(preprocessor.column_formats[name])
    }
    selected = (included or preprocessor.features_by_column.keys()) - ignored
    return [sets for sets in list_feature_sets(run) if sets.feature.column in selected]


def _resolve_column_name(option: str, name: str, known_columns: list[str]) -> str:
    if name in known_columns:
        return name
    for column in known_columns:
        if normalize_column_name(column) == normalize_column_name(name):
            return column
    problem = f"{option} {name}: the run has no such feature."
    raise UserError(problem, suggest_closest_option(name, known_columns))


def _count_rows(
    detector: DriftDetector, predictor: Predictor, source: Source, check_predictions: bool
) -> tuple[int, RowExclusions]:
    """Adds the rows of `source` to `detector`. Returns the counts of readable and other rows."""
    run, exclusions, row_count = predictor.run, RowExclusions(), 0
    names = [sets.feature.column for sets in detector.feature_sets]
    column_formats = {name: run.preprocessor.column_formats[name] for name in names}
    predictor_formats = None
    needs_all_rows = check_predictions and run.preprocessor.window
    for table in (
        [read_table([source], run.read_options)]
        if needs_all_rows
        else read_chunks([source], run.read_options)
    ):
        columns, is_readable = parse_features(run, table, column_formats)
        column_formats = {name: column.column_format for name, column in columns.items()}
        if unreadable_count := int((~is_readable).sum()):
            columns = {
                name: values[np.flatnonzero(is_readable)] for name, values in columns.items()
            }
        detector.add_chunk(columns, unreadable_count)
        if check_predictions and len(table):
            batch = predictor.parse_table(table, predictor_formats)
            predictor_formats = batch.column_formats
            if len(output := predict_outputs(predictor, batch)[0]):
                detector.add_predictions(decode_predictions(run.targets, output))
        exclusions = exclusions.with_exclusions(
            {**table.excluded_row_counts, UNREADABLE_IMAGE: unreadable_count}
        )
        row_count += len(table) - unreadable_count
    return row_count, exclusions
