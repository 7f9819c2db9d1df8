"""Prints time series descriptions and the result of `forecast`."""

from annctl.dataset.summaries import DatasetDescription, PanelSummary
from annctl.errors import format_quoted_list
from annctl.reports.documents import ForecastFileResult
from annctl.reports.terminal.console import print_line


def format_panel_lines(description: DatasetDescription, panel: PanelSummary) -> list[str]:
    """Formats what was inferred about the time series, and how they are split."""
    split_sizes = description.split_sizes
    seasons = " and ".join(map(str, panel["seasons"]))
    seasonality = f"repeating every {seasons} steps" if seasons else "without seasonality"
    held_out = f"the latest {split_sizes['validation']:,} to validate"
    if panel["origins"]:
        backtest = (
            f"the latest {split_sizes['test']:,} to test from {panel['origins']:,} forecast origins"
        )
        held_out = f"{backtest}, and {split_sizes['validation']:,} before them to validate"
    covariates = {
        "Future covariates": panel["known"],
        "Holidays": panel.get("holidays"),
        "Past covariates": panel["past"],
        "Static covariates": panel["fixed"],
    }
    timezone = f" ({panel['timezone']})" if "timezone" in panel else ""
    filled = f" and {panel['filled']:,} filled with 0" if panel.get("filled") else ""
    return [
        f"Series: {panel['series']:,}, from {panel['first']} to {panel['last']}{timezone}",
        f"Frequency: {panel['frequency']}, {seasonality}",
        f"Horizon: {panel['horizon']:,} steps, from a window of {panel['window']:,}",
        f"Rows: {description.row_count:,}{filled}, with {held_out}",
        *(
            f"{title}: {format_quoted_list(names, 6)}"
            for title, names in covariates.items()
            if names
        ),
    ]


def print_forecast_result(result: ForecastFileResult) -> None:
    """Prints where the forecasts were written, unless that is stdout."""
    if result["output"]:
        print_line(
            f"Wrote {result['horizon']:,} steps of {result['series']:,} series, "
            f"from {result['first']} to {result['last']}, to {result['output']}."
        )
