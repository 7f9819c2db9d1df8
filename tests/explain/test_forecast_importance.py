"""Feature importance and report charts of a forecasting model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run_cli, run_cli_json, train_on_dataframe

from annctl.runs.run import Run
from annctl.workflows.report import write_report


@pytest.mark.slow
def test_forecast_has_feature_importances_and_time_series_chart():
    rng = np.random.default_rng(0)
    days = pd.date_range("2023-01-01", periods=150)
    frame = pd.DataFrame({"shop": ["Leeds", "York"]}).merge(pd.DataFrame({"day": days}), "cross")
    frame["promo"], frame["junk"] = rng.integers(2, size=(2, len(frame)))
    frame["sold"] = (50 + 30 * frame.promo + rng.normal(size=len(frame))).round(1)
    data = {"time": "day", "group": "shop", "horizon": 3, "known": ["promo", "junk"]}
    model = train_on_dataframe(frame, data, model={"auto": "fast"})
    explanation = run_cli_json("explain", "--shop", "york")
    assert explanation["series"] == "York"
    assert sum(explanation["shares"].values()) == pytest.approx(1)
    assert explanation["shares"]["promo"] > max(0.4, 5 * explanation["shares"]["junk"])
    assert model.explain({"shop": "York"}, data=frame)["shares"] == pytest.approx(
        explanation["shares"]
    )
    assert "not for a row" in run_cli("explain", "--promo", 1, code=2).stderr
    write_report(Run.open(model.path), Path("report.html"), None)
    page = Path("report.html").read_text()
    for fragment in (
        'class="band"',
        ">2023-0",
        "Error by step",
        "forecast: ",
        "One of the worst: ",
    ):
        assert fragment in page
