"""A gate, comparison or drift check fails if it has too few usable rows."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    CONFIGS_DIRECTORY,
    ROOT,
    SMALL_MODEL_CONFIG,
    make_dataframe,
    make_labeled_dataframe,
    read_run_json,
    run_cli,
    run_cli_json,
    train_on_dataframe,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import annctl

# Thresholds that any model satisfies.
LENIENT_GATES = {
    "answer": {"accuracy": {"min": 0}},
    "level": {"f1": {"min": 0}},
    "amount": {"mae": {"max": 999}},
}


@pytest.fixture(scope="module", params=list(LENIENT_GATES))
def lenient_run(request, tmp_path_factory):
    directory, target = tmp_path_factory.mktemp("lenient"), request.param
    frame = make_labeled_dataframe(target).assign(loaded=np.arange(300) % 7)
    frame.to_csv(directory / "data.csv", index=False)
    config = {
        "data": {"train": directory / "data.csv", "target": target},
        "preprocessing": {"loaded": "drop"},
    }
    model = annctl.train(
        config | SMALL_MODEL_CONFIG | {"gates": LENIENT_GATES[target], "baselines": False},
        out=directory / "run",
    )
    training_rows = frame.drop(np.load(model.path / "test.npz")["rows"])
    return model, training_rows, target


def test_gate_fails_on_a_file_of_a_few_rows(lenient_run):
    model, _, target = lenient_run
    new_rows = make_labeled_dataframe(target, 20, seed=5).assign(loaded=0)
    [gate] = model.evaluate(new_rows[:3])["gates"]
    assert (gate["passed"], gate["reason"]) == (False, "A gate needs 20 labelled rows, and got 3.")
    assert model.evaluate(new_rows)["passed"]


@settings(max_examples=12)
@given(
    new_count=st.integers(0, 60),
    seen_count=st.integers(0, 60),
    unlabeled_count=st.integers(0, 30),
    has_new_metadata=st.booleans(),
)
def test_gate_requires_at_least_half_of_the_rows_to_be_unseen_and_labeled(
    lenient_run, new_count, seen_count, unlabeled_count, has_new_metadata
):
    model, training_rows, target = lenient_run
    new_rows = make_labeled_dataframe(target, 100, seed=5).assign(loaded=0)
    duplicates = (
        training_rows[:seen_count].assign(loaded=9)
        if has_new_metadata
        else training_rows[:seen_count]
    )
    unlabeled_rows = new_rows[100 - unlabeled_count :].assign(**{target: None})
    if new_count + seen_count:
        result = model.evaluate(pd.concat([new_rows[:new_count], duplicates, unlabeled_rows]))
        has_enough_rows = new_count + seen_count >= 20
        assert result["passed"] == (has_enough_rows and new_count >= seen_count + unlabeled_count)


@pytest.mark.slow
def test_gate_fails_on_training_rows_unless_test_split_is_zero():
    gates = {"accuracy": {"min": 0}, "expect": {"row": {"x": 1}, "min": 0}}
    tiny_model = train_on_dataframe(
        make_labeled_dataframe("answer", 19), **SMALL_MODEL_CONFIG, gates=gates
    )
    assert [gate["passed"] for gate in read_run_json(tiny_model)["gates"]] == [False, True]
    assert (
        "trained on all of these rows"
        in run_cli("evaluate", "--run", tiny_model.path, code=1).stdout
    )
    assert train_on_dataframe(
        make_labeled_dataframe("answer", 19), {"test_split": 0}, **SMALL_MODEL_CONFIG, gates=gates
    ).passed
    overlapping_model = train_on_dataframe(
        make_labeled_dataframe("answer"), {"test": "data.csv"}, **SMALL_MODEL_CONFIG, gates=gates
    )
    assert overlapping_model.passed is False
    assert read_run_json(overlapping_model)["scored_on"] == "train"


def test_gate_on_one_of_several_targets_requires_labeled_rows():
    gates = {"accuracy": {"min": 0}, "mae": {"slice": "kind", "max_gap": 999}}
    frame = make_dataframe()[["x", "kind", "answer", "amount"]]
    model = train_on_dataframe(
        frame, {"target": ["answer", "amount"]}, **SMALL_MODEL_CONFIG, gates=gates
    )
    new_rows = make_dataframe(100, seed=1)
    for target in ("answer", "amount"):
        for labeled_count, expected_passed in ((0, False), (9, False), (30, True)):
            result = model.evaluate(new_rows.assign(**{target: new_rows[target][:labeled_count]}))
            assert result["passed"] == expected_passed


def test_gate_fails_if_effective_sample_size_is_too_small():
    data_config, gates = {"target": "answer", "weight": "w"}, {"accuracy": {"min": 0}}
    model = train_on_dataframe(
        make_labeled_dataframe("answer").assign(w=1), data_config, **SMALL_MODEL_CONFIG, gates=gates
    )
    new_rows = make_labeled_dataframe("answer", 100, seed=1)
    assert model.evaluate(new_rows.assign(w=1 + new_rows.index % 9))["passed"]
    [gate] = model.evaluate(new_rows.assign(w=np.where(new_rows.index, 1, 1e4)))["gates"]
    assert gate["passed"] is False
    assert gate["reason"] == "The weights make 100 rows count like 1."


def test_overlapping_test_file_is_gated_on_unseen_rows():
    frame = make_labeled_dataframe("answer")
    pd.concat([frame[:10], make_labeled_dataframe("answer", 50, seed=1)]).to_csv(
        "test.csv", index=False
    )
    stored = read_run_json(
        train_on_dataframe(
            frame, {"test": "test.csv"}, **SMALL_MODEL_CONFIG, gates={"log_loss": {"max": 9}}
        )
    )
    assert stored["passed"]
    assert stored["unseen"]["rows"] == 50
    assert stored["gates"][0]["value"] == stored["unseen"]["metrics"]["log_loss"]


@pytest.mark.slow
def test_unreadable_images_fail_evaluate_and_drift():
    gates = "gates={accuracy: {min: 0}, missing_share: {max: 0.5}}"
    model = annctl.train(CONFIGS_DIRECTORY / "camera_trap.yaml", overrides=["fit.epochs=1", gates])
    Path("new/fox").mkdir(parents=True)
    for index in range(100):
        Path(f"new/fox/{index}.png").write_bytes(b"broken")
        if index < 4:
            shutil.copy(
                ROOT / f"datasets/camera_trap/photos/fox/00{index}.png", f"new/fox/{index}.png"
            )
    result = run_cli_json("evaluate", "--run", model.path, "--data", "new", code=1)
    assert [gate["passed"] for gate in result["gates"]] == [False, False]
    assert result["gates"][1]["value"] == 0.96
    assert result["rows"] == 4
    assert sum(result["left_out"].values()) == 96
    drift = run_cli_json("drift", "--run", model.path, "--data", "new", code=1)
    assert drift["rows"] == 4
    assert drift["left_out"] == {"their photo cannot be read": 96}


@pytest.mark.slow
def test_drift_detects_unseen_embedded_categories_and_requires_enough_rows():
    def make_shop_rows(seed, prefix="s"):
        ids = np.random.default_rng(seed).integers(2500, size=8000)
        return pd.DataFrame(
            {"shop": [f"{prefix}{index}" for index in ids], "y": np.sqrt(np.arange(8000))}
        )

    train_on_dataframe(make_shop_rows(0), fit={"epochs": 1})
    for frame, exit_code in (
        (make_shop_rows(1), 0),
        (make_shop_rows(1, "new"), 1),
        (make_shop_rows(1)[:3], 2),
    ):
        frame.to_csv("new.csv", index=False)
        run_cli("drift", "--data", "new.csv", code=exit_code)


@pytest.mark.slow
def test_slice_gate_checks_every_slice():
    frame = make_labeled_dataframe("answer", 4000).assign(
        store=[f"s{row % 80}" for row in range(4000)]
    )
    frame["answer"] = np.where(frame.x > 0, "yes", "no")
    gates = {"accuracy": {"slice": "store", "min": 0.5}}
    model = train_on_dataframe(
        frame, {"target": "answer"}, preprocessing={"store": "drop"}, gates=gates
    )
    new_rows = frame.assign(x=frame.x + 0.00001)
    assert model.evaluate(new_rows)["passed"]
    small_slice = new_rows[:5].assign(
        store="small", answer=np.where(new_rows.x[:5] > 0, "no", "yes")
    )
    failed_gates = [
        gate
        for gate in model.evaluate(pd.concat([new_rows, small_slice]))["gates"]
        if not gate["passed"]
    ]
    assert [gate["name"] for gate in failed_gates] == ["accuracy where store is small"]


@pytest.mark.slow
def test_comparison_keeps_coincidental_duplicates_of_training_rows():
    def write_binary_rows(seed):
        frame = pd.DataFrame(
            np.random.default_rng(seed).integers(2, size=(400, 3)), columns=list("aby")
        )
        frame.to_csv(f"{seed}.csv", index=False)
        return frame

    run = train_on_dataframe(write_binary_rows(0), **SMALL_MODEL_CONFIG).path
    write_binary_rows(1)
    results = (
        run_cli_json("evaluate", "--against", run, "--data", file) for file in ("1.csv", "0.csv")
    )
    assert [result["comparison"]["rows"] for result in results] == [400, 80]


def test_corrupt_row_hashes_are_an_error(people):
    run = Path(shutil.copytree(people["run"], "run"))
    (run / "row_hashes.npz").write_bytes(b"cut")
    process = run_cli(
        "evaluate", "--run", run, "--data", ROOT / "datasets/people/train.csv", code=2
    )
    assert "row_hashes.npz has changed" in process.stderr
