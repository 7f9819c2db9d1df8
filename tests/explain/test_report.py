"""The HTML report: summary, threshold slider, error slices and feature importance."""

import html
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import train_on_dataframe

from annctl.data.parsing.columns import ColumnFormat, ParsedColumn
from annctl.evaluation.diagnostics.error_slices import find_error_slices
from annctl.evaluation.diagnostics.target_details import compute_target_details
from annctl.evaluation.diagnostics.threshold_sweep import compute_threshold_sweep
from annctl.evaluation.target_metrics import TargetRows
from annctl.inference.predictor import Predictor
from annctl.runs.run import Run
from annctl.runs.scored_rows import ScoredRows
from annctl.workflows.report import write_report

CHROMIUM_ARGUMENTS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


def render_report(model, show_rows=False):
    write_report(Run.open(model.path), Path("report.html"), None, show_rows)
    return Path("report.html").read_text()


def extract_text(page):
    return html.unescape(re.sub(r"<[^>]*>", "", page.partition("<body>")[2]))


def load_target_rows(model):
    run = Run.open(model.path)
    return TargetRows.split_by_target(ScoredRows.from_run(run), Predictor(run))


def test_summary_states_the_metrics_of_evaluate_as_counts(loans):
    model, _ = loans
    result = model.evaluate()
    text = extract_text(render_report(model))
    summary = text.partition("Decision threshold")[0]
    metrics = result["metrics"]
    assert "Predicting whether loan is “bad”" in summary
    assert f"flags it from {result['threshold']:.1%} up" in summary
    assert f"it catches {100 * metrics['recall']:.0f} (95% confidence interval" in summary
    assert f"{100 * metrics['precision']:.0f} of 100 flags are right" in summary
    assert re.search("weakest where kind is “<img.*mostly false alarms", summary)
    assert not re.search("AUC|gate", summary)
    importance_section = re.search(
        "shuffled among the rows.(.*)The other 2 columns", text, re.DOTALL
    )[1]
    assert re.findall(r"^[a-z]+", importance_section, re.MULTILINE) == ["x", "kind"]


def test_data_rows_appear_only_with_show_rows(multimodal):
    model, frame = multimodal
    default_page = render_report(model)
    page_with_rows = render_report(model, show_rows=True)
    for page, expected in ((default_page, False), (page_with_rows, True)):
        has_text = any(note in page for note in frame.note)
        assert has_text == expected
        assert ("data:image/png" in page) == expected
        assert ("rows.csv:" in page) == expected
    assert "Prediction interval coverage by predicted value" in default_page
    rows = load_target_rows(model)[0]
    max_loss_index = rows.scored_rows.row_indices[rows.predictions.losses.argmax()]
    assert re.search(r"rows\.csv:(\d+)", page_with_rows)[1] == str(max_loss_index + 2)


def test_each_operating_point_matches_evaluation_at_its_threshold(loans, multimodal):
    model, _ = loans
    sweep = compute_threshold_sweep(load_target_rows(model)[0].predictions)
    assert sweep.operating_points[sweep.current_index].threshold == model.evaluate()["threshold"]
    for point in [sweep.operating_points[sweep.current_index], *sweep.operating_points[::40]]:
        (true_positives, _), (false_positives, _) = model.evaluate(None, point.threshold)[
            "confusion_matrix"
        ]
        assert point.true_positives == true_positives
        assert point.false_positives == false_positives
    regression, multiclass, multilabel = (
        target.predictions for target in load_target_rows(multimodal[0])
    )
    default_point = compute_threshold_sweep(multilabel).operating_points[
        compute_threshold_sweep(multilabel).current_index
    ]
    review_point = compute_threshold_sweep(multiclass).operating_points[-1]
    assert compute_threshold_sweep(regression) is None
    assert (
        default_point.true_positives == (multilabel.predictions["label"] * multilabel.y_true).sum()
    )
    needs_review = multiclass.predictions["probabilities"].max(axis=1) < np.float32(
        review_point.threshold
    )
    assert review_point.true_positives + review_point.false_positives == needs_review.sum()


@pytest.mark.parametrize("is_ordered", [False, True])
def test_error_slices_have_few_false_discoveries_and_detect_a_real_slice(is_ordered):
    rng = np.random.default_rng(0)
    false_discovery_count = 0
    weight = np.ones(400)

    def apply_moving_sum(samples):
        """Makes adjacent samples correlated if `is_ordered`."""
        return np.convolve(samples, np.ones(20 if is_ordered else 1), "same")

    for _ in range(100):
        values = [apply_moving_sum(column_values) for column_values in rng.normal(size=(8, 400))]
        columns = {
            f"n{index}": ParsedColumn(ColumnFormat("number"), column_values)
            for index, column_values in enumerate(values)
        }
        errors = apply_moving_sum(rng.lognormal(size=400))
        false_discovery_count += bool(
            find_error_slices(columns, errors, errors, weight, is_ordered)
        )
    assert false_discovery_count <= 10
    errors *= np.where(values[3] > np.quantile(values[3], 0.75), 4, 1)
    error_slice = find_error_slices(columns, errors, -errors, weight, is_ordered)[0]
    assert error_slice.condition.column == "n3"
    assert error_slice.row_count == 100
    assert error_slice.relative_bias == pytest.approx(-1)


@pytest.mark.slow
def test_permutation_importance_on_wide_table_is_bounded_and_finds_true_features():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1000, 900)).round(2)).add_prefix("n")
    true_weights = {"n7": 3, "n450": -2, "n899": 1}
    frame["y"] = frame[list(true_weights)] @ pd.Series(true_weights) + rng.normal(size=len(frame))
    kernel = dict.fromkeys(frame.columns[:-1], 0.01) | true_weights
    model = train_on_dataframe(
        frame,
        {"test_split": 0, "test": "data.csv"},
        preprocessing=dict.fromkeys(frame, "none"),
        model={"layers": [{"Dense": {"units": 1, "weights": {"kernel": kernel, "bias": 0}}}]},
        fit={"epochs": 0, "validation_split": 0},
    )
    run = Run.open(model.path)
    batch_sizes = []
    predictor = Predictor(run)
    graph = Predictor(run).graph
    predictor.graph = lambda rows: batch_sizes.append(len(rows)) or graph(rows)
    table = run.read_evaluation_table()
    rows = ScoredRows.from_run(run)
    [details] = compute_target_details(
        predictor, rows, load_target_rows(model), table, include_largest_errors=False
    )
    assert list(details.importance.significant_features) == list(true_weights)
    assert sum(batch_sizes) < 100_000  # Shuffling each column of these rows would take 900,000.


@pytest.mark.slow
def test_report_is_interactive_in_a_browser(loans, multimodal):
    from playwright.sync_api import sync_playwright

    model = loans[0]
    chromium = shutil.which("chromium")
    events = []
    assert chromium, "This test needs Chromium on the PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_ARGUMENTS)
        page = browser.new_page(viewport={"width": 360, "height": 700})
        for event_name in ("console", "pageerror", "dialog"):
            page.on(event_name, lambda event: events.append(event))
        page.on(
            "request", lambda request: request.url.startswith("file:") or events.append(request.url)
        )
        for reported_model in (multimodal[0], model):
            source = render_report(reported_model, show_rows=True)
            page.goto(Path("report.html").resolve().as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") == 360

        def read_fields():
            elements = page.locator("[data-field]").all()
            return {item.get_attribute("data-field"): item.text_content() for item in elements}

        initial_fields = read_fields()
        assert initial_fields == dict(re.findall(r'data-field="(\w+)">([^<]*)', source))
        page.keyboard.press("Tab")
        for _ in range(30):
            page.keyboard.press("ArrowRight")
        updated_fields = read_fields()
        result = model.evaluate(
            None, yaml.safe_load(updated_fields["config"])["decision"]["threshold"]
        )
        outcomes = [
            int(updated_fields[name])
            for name in ("true_positives", "false_negatives", "false_positives", "true_negatives")
        ]
        assert updated_fields != initial_fields
        assert outcomes == np.ravel(result["confusion_matrix"]).tolist()
        assert updated_fields["recall"] == f"{result['metrics']['recall']:.1%}"
        assert float(updated_fields["cost"]) == pytest.approx(
            100 * result["metrics"]["cost"], abs=0.051
        )
        page.get_by_role("button", name="run's own").press("Enter")
        assert read_fields() == initial_fields
        page.get_by_role("spinbutton").fill("1000")
        page.get_by_role("button", name="lowest cost").press("Enter")
        assert read_fields()["false_negatives"] == "0"
        assert page.locator("img").count() == 0
        assert "<img src=x" in page.inner_text("main")
        page.emulate_media(media="print")
        assert page.get_by_role("slider").is_hidden()
        assert page.locator(".outcomes").is_visible()
    assert events == []
