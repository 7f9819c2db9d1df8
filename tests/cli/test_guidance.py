"""Guidance for new users: the command list, the config that `init` writes, and its hints."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataframe, run_cli

from annctl.errors import UserError
from annctl.workflows.init import run_init


def init_config(frame, *targets, overrides=()):
    frame.to_csv("data.csv", index=False)
    return run_init(Path("data.csv"), list(targets), Path("config.yaml"), list(overrides))


def make_monthly_sales(row_count, **columns):
    dates = pd.date_range("2020-01-01", periods=row_count, freq="MS")
    return pd.DataFrame({"month": dates, "sold": np.sqrt(np.arange(row_count)), **columns})


def test_help_does_not_truncate_commands_and_names_the_first_command():
    commands = run_cli("--help", env={"COLUMNS": "80"}).stdout.partition("Commands:")[2]
    assert "..." not in commands
    assert "Start with: annctl init" in commands


def test_init_without_target_lists_the_columns():
    with pytest.raises(UserError, match=r"(?s)^--target is required.*'x', 'noise', 'kind'"):
        init_config(make_dataframe())


def test_init_lists_classes_by_descending_frequency():
    letters = [*"abcdefg" * 10, *"z" * 130]
    init_config(make_dataframe(200)[["x", "noise"]].assign(letter=letters), "letter")
    [line] = (line for line in Path("config.yaml").read_text().splitlines() if "task:" in line)
    assert line.partition("# ")[2].startswith("z 65%")
    assert line.endswith("and 2 more")


@pytest.mark.parametrize(("target", "expects_hint"), [("sold", True), ("busy", False)])
def test_date_column_suggests_forecasting_only_for_regression(target, expects_hint):
    data_warnings = init_config(
        make_monthly_sales(60, busy=["yes", "no"] * 30), target
    ).dataset.data_warnings
    [warning] = (message for message in data_warnings if "is a date" in message)
    assert ("data.horizon" in warning) == expects_hint


def test_init_finds_a_composite_series_key():
    series = [make_monthly_sales(30, shop=shop, item=item) for shop in "ab" for item in "cd"]
    init_config(pd.concat(series), "sold", overrides=["data.horizon=3"])
    assert "group: [shop, item]" in Path("config.yaml").read_text()
