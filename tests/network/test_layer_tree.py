"""Nested layers in `check --build`, `inspect` and the report."""

import re
from pathlib import Path

import pytest
from helpers import make_config, make_labeled_dataframe

import annctl
from annctl.config.raw_config import load_config
from annctl.reports.layer_tree import build_layers_table, split_into_paths
from annctl.reports.terminal.dataset import print_check_result
from annctl.runs.run import Run
from annctl.serialization import serialize
from annctl.workflows.check import run_check
from annctl.workflows.inspect import run_inspection

COLUMN = "<b>x"
BRANCHES = [
    {"columns": ["kind"], "layers": [{"Embedding": {"output_dim": 2}}]},
    {"columns": [COLUMN, "noise"]},
]
RESIDUAL = {"Residual": {"layers": [{"Dense": {"units": 8, "activation": "relu"}}]}}
LAYERS = [
    {"Parallel": {"branches": BRANCHES}},
    {"Repeat": {"count": 2, "layers": [RESIDUAL]}},
    "Dense",
]


def make_block_config():
    frame = make_labeled_dataframe("amount", 60).rename(columns={"x": COLUMN})
    return make_config(frame, model={"layers": LAYERS}, fit={"epochs": 1})


def test_check_shows_each_nested_layer_with_its_shape_and_parameters(capsys):
    result = run_check(load_config(make_block_config()), build=True)
    _, rows = build_layers_table(result.layers)
    assert rows == [
        ["parallel_1", "", "4", 8],
        ["├─ branch_1", "", "2", 8],
        ["│  ├─ columns_1 ('kind')", "", "scalar", 0],
        ["│  └─ embedding_1", "", "2", 8],
        ["├─ branch_2", "", "2", 0],
        ["│  └─ columns_2 ('<b>x', 'noise')", "", "2", 0],
        ["└─ concatenate_1", "", "4", 0],
        ["repeat_1", "", "8", 152],
        ["├─ residual_1", "", "8", 80],
        ["│  ├─ dense_1", "relu", "8", 40],
        ["│  ├─ projection_1", "", "8", 40],
        ["│  └─ add_1", "", "8", 0],
        ["└─ residual_2", "", "8", 72],
        ["   ├─ dense_2", "relu", "8", 72],
        ["   └─ add_2", "", "8", 0],
        ["dense_3", "", "1", 9],
        ["total", "", "", 169],
    ]
    print_check_result(result)
    assert re.search(r"│  ├─ dense_1 +relu +8 +40", capsys.readouterr().out)
    document = serialize(result)
    assert document["parameters"] == 169
    paths = [split_into_paths(block).paths for block in document["layers"][1]["layers"]]
    names = [[[layer["name"] for layer in path] for path in block] for block in paths]
    assert names == [[["dense_1"], ["projection_1"]], [["dense_2"], []]]


@pytest.mark.slow
def test_inspect_and_the_report_show_the_tree_of_a_stored_run():
    config = make_block_config()
    annctl.train(config, out="run").report("report.html")
    run, expected = Run.open(Path("run")), run_check(load_config(config), build=True).layers
    assert run.record.layers == expected
    assert build_layers_table(run_inspection(run, {}).network.layers) == build_layers_table(
        expected
    )
    figure = re.search(r'<figure class="network.*?</figure>', Path("report.html").read_text(), re.S)
    assert figure[0].count('class="block"') == 4
    assert figure[0].count("identity</li>") == 1
    assert "&lt;b&gt;x" in figure[0]
