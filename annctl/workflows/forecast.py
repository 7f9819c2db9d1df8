"""`annctl forecast`."""

import logging
import sys
from pathlib import Path

import pyarrow.compute as pc

from annctl.config.sources import Source
from annctl.data.readers.sources import compute_data_fingerprint, expand_local_paths, read_table
from annctl.data.writers import write_csv_to_stream, write_table
from annctl.files import validate_output_path
from annctl.forecasting.panel_reader import format_time
from annctl.forecasting.predictor import get_series_inputs
from annctl.inference.predictor import Predictor
from annctl.pipelines.forecast import ForecastPipeline
from annctl.reason_codes import format_row_counts
from annctl.reports.documents import ForecastFileResult
from annctl.runs.run import Run

log = logging.getLogger(__name__)


def run_forecast(
    run: Run, history: Source | None, future: Source | None, output: Path | None
) -> ForecastFileResult:
    """Forecasts every series, and writes one row for each series and step.

    Args:
        run: A forecasting run.
        history: The observed series. By default, the training data.
        future: The future covariates for the steps to forecast.
        output: The file to write. By default, CSV is written to stdout.
    """
    inputs = get_series_inputs(run)
    if output:
        validate_output_path(
            output, [*expand_local_paths(list(filter(None, [history, future]))), *run.input_paths]
        )
    if history is None:
        _warn_if_training_data_changed(run)
    history_table, future_table = (
        read_table([source], run.read_options) if source else None for source in (history, future)
    )
    forecasts = ForecastPipeline().predict(Predictor(run), history_table, future_table)
    if output:
        write_table([forecasts.table], output)
    else:
        write_csv_to_stream([forecasts.table], sys.stdout.buffer)
    if inputs.time_key_format:
        first, last = (format_time(inputs, time) for time in forecasts.time_range)
    else:
        first, last = map(str, pc.min_max(forecasts.table[inputs.time]).as_py().values())
    return {
        "run": str(run.path),
        "rows": len(forecasts.table),
        "series": forecasts.series_count,
        "horizon": inputs.horizon,
        "first": first,
        "last": last,
        "gaps": forecasts.gap_count,
        "filled": forecasts.filled_step_count,
        "left_out": format_row_counts(forecasts.excluded_row_counts),
        "output": output,
    }


def _warn_if_training_data_changed(run: Run) -> None:
    """Warns if the training file, which serves as the history, has changed since training."""
    sources, data_record = run.get_sources("train"), run.record.data
    files = [source for source in sources if isinstance(source, str) and Path(source).is_file()]
    if files == sources and compute_data_fingerprint(files) != data_record.fingerprints["train"]:
        name = data_record.sources["train"][0]
        log.warning(
            f"{name} has changed since training, and the forecast continues its current rows."
        )
