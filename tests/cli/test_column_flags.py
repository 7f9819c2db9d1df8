"""CLI options whose names collide with feature columns."""

import pytest
from helpers import (
    SMALL_MODEL_CONFIG,
    make_labeled_dataframe,
    run_cli,
    run_cli_json,
    train_on_dataframe,
)

import annctl


def test_option_named_like_a_column_sets_that_column_in_predict_and_explain():
    column_names = {"x": "Decimal", "kind": "sheet", "noise": "threshold"}
    model = train_on_dataframe(
        make_labeled_dataframe("answer").rename(columns=column_names), **SMALL_MODEL_CONFIG
    )
    row = {"Decimal": 1.5, "sheet": "b", "threshold": 0.25}
    expected = pytest.approx(annctl.load(model).predict(row).probability_yes[0], abs=1e-6)
    flags = ["--decimal", "1.5", "--sheet", "b", "--value", "threshold=0.25"]
    assert run_cli_json("predict", *flags)["probabilities"]["yes"] == expected
    assert run_cli_json("explain", *flags)["output"] == expected
    failure = run_cli("predict", "--sheet", "b", "--threshold", "0.25", code=2)
    assert "--value threshold=0.25" in failure.stderr
