"""CI workflows: gates, reports, model comparison, drift and `--skip-unchanged`."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import (
    SMALL_MODEL_CONFIG,
    make_labeled_dataframe,
    read_run_json,
    run_cli,
    run_cli_json,
    train_on_dataframe,
    write_config_file,
)

LINEAR_MODEL_CONFIG = {
    "model": {"layers": ["Dense"]},
    "compile": {"optimizer": {"Adam": {"learning_rate": 0.05}}},
    "fit": {"epochs": 10},
}


def test_every_gate_type_is_reported_in_every_format():
    frame = make_labeled_dataframe("answer", 1000).replace(
        {"answer": {"yes": "<b>|yes"}, "kind": {"c": "<script>"}}
    )
    frame.loc[:99, "noise"] = None
    gates = {
        "accuracy": [{"min": 0.7}, {"slice": "kind", "min": 0.5, "max_gap": 0.0001}],
        "recall": [{"class": "no", "min": 0.7}, {"class": "absent", "min": 0}],
        "rmse": {"max": 1},
        "beats_baseline": True,
        "missing_share": {"max": 0.01},
        "unknown_share": {"max": 0},
        "expect": [{"row": {"x": -3}, "prediction": "no"}, {"row": {"x": 3}, "prediction": "no"}],
    }
    model = train_on_dataframe(frame, **LINEAR_MODEL_CONFIG, gates=gates)
    Path("step.md").write_text("earlier\n")
    result = run_cli_json(
        "evaluate",
        "--junit",
        "j.xml",
        "--summary",
        "s.md",
        code=1,
        env={"GITHUB_STEP_SUMMARY": "step.md"},
    )
    expected_failures = {
        "accuracy gap across kind",
        "recall of absent",
        "rmse",
        "missing_share of noise",
        "expect x=3",
    }
    assert {gate["name"] for gate in result["gates"] if not gate["passed"]} == expected_failures
    assert result["gates"] == read_run_json(model)["gates"]
    cases = list(ElementTree.parse("j.xml").iter("testcase"))
    assert {
        case.get("name") for case in cases if case.find("failure") is not None
    } == expected_failures
    assert len(cases) == 13
    assert Path("step.md").read_text() == f"earlier\n{Path('s.md').read_text()}\n"
    run_cli("report")
    page = Path("report.html").read_text()
    for text in (page, Path("s.md").read_text()):
        assert "&lt;script&gt;" in text
        assert "<script>" not in text
    assert "Do not ship" in page
    assert "ROC curve" in page
    assert not re.search(r"(src|href)=.?http", page)


@pytest.mark.slow
def test_report_ranks_features_and_handles_relocated_data():
    train_on_dataframe(make_labeled_dataframe("amount"), **LINEAR_MODEL_CONFIG)
    assert list(run_cli_json("report")["importance"]) == ["x", "kind", "noise"]
    Path("data.csv").rename("moved.csv")
    assert "moved or changed" in run_cli("report").stderr
    assert "Residuals" in Path("report.html").read_text()
    assert run_cli_json("report", "--data", "moved.csv")["importance"]["x"] > 1


def test_against_fails_only_a_significantly_worse_candidate():
    frame = make_labeled_dataframe("level", 1000)
    full_model = train_on_dataframe(frame, **LINEAR_MODEL_CONFIG)
    ablated_model = train_on_dataframe(
        frame, **LINEAR_MODEL_CONFIG, preprocessing={"x": "drop"}, seed=1
    )
    comparison = run_cli_json(
        "evaluate", "--run", ablated_model.path, "--against", full_model.path, code=1
    )["comparison"]
    # The seeds give different test splits, which overlap in about a fifth of their rows.
    assert 20 <= comparison["rows"] < 70
    assert comparison["changed"]["worse"] > comparison["changed"]["better"]
    stdout = run_cli(
        "evaluate",
        "--run",
        ablated_model.path,
        "--against",
        full_model.path,
        "--tolerance",
        0.9,
    ).stdout
    assert "within the tolerance" in stdout
    stdout = run_cli("evaluate", "--run", full_model.path, "--against", ablated_model.path).stdout
    assert "better beyond noise" in stdout
    assert (
        run_cli_json(
            "evaluate", "--run", full_model.path, "--against", full_model.path, "--data", "data.csv"
        )["comparison"]["rows"]
        == 200
    )
    frame[:30].to_csv("seen.csv", index=False)
    stderr = run_cli("evaluate", "--against", full_model.path, "--data", "seen.csv", code=2).stderr
    assert "Too few rows" in stderr


def test_drift_lists_the_drifted_columns():
    train_on_dataframe(make_labeled_dataframe("amount", 1000), **SMALL_MODEL_CONFIG)
    new_rows = make_labeled_dataframe("amount", 200, seed=1).drop(columns="amount")
    new_rows.to_csv("new.csv", index=False)
    assert run_cli_json("drift", "--data", "new.csv")["drifted"] == []
    new_rows.assign(x=new_rows.x + 1, kind=new_rows.kind.replace("a", "new")).to_csv(
        "new.csv", index=False
    )
    assert run_cli_json("drift", "--data", "new.csv", "--junit", "j.xml", code=1)["drifted"] == [
        "x",
        "kind",
    ]


@pytest.mark.parametrize("change", ["data", pytest.param("config", marks=pytest.mark.slow)])
def test_skip_unchanged_reuses_a_run_until_data_or_config_changes(change):
    import annctl
    from annctl.config.raw_config import load_config
    from annctl.runs.job import TrainingJob

    config = write_config_file(make_labeled_dataframe("amount"), **SMALL_MODEL_CONFIG)
    model = annctl.train(config)
    result = run_cli_json("train", config, "--skip-unchanged")
    assert result["skipped"] is True
    assert Path(result["run"]).resolve() == model.path
    assert result["metrics"] == model.metrics
    write_config_file(
        make_labeled_dataframe("amount", 300 + (change == "data")),
        **SMALL_MODEL_CONFIG,
        seed=int(change == "config"),
    )
    assert TrainingJob(load_config(config)).find_identical_run() is None
