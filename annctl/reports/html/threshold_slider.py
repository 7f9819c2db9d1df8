"""The text and the data of the threshold slider, which threshold_slider.js makes interactive."""

import json
from dataclasses import dataclass

import numpy as np

from annctl.evaluation.diagnostics.threshold_sweep import OperatingPoint, ThresholdSweep
from annctl.evaluation.results import TargetEvaluation
from annctl.reports.html.formatting import quote_name


@dataclass(frozen=True)
class SliderText:
    """The text around a threshold slider.

    Attributes:
        heading: The section's heading.
        introduction: What moving the threshold does.
        row_titles: The confusion matrix's rows: actual positives and actual negatives.
        column_titles: Its columns: predicted positives and predicted negatives.
        recall_phrase: Follows the recall's value.
        precision_phrase: Follows the precision's value.
        cost_phrases: Precede and follow the input for the cost of a false negative.
        outcome_names: True positives, false negatives, false positives and true negatives.
    """

    heading: str
    introduction: str
    row_titles: tuple[str, str]
    column_titles: tuple[str, str]
    recall_phrase: str
    precision_phrase: str
    cost_phrases: tuple[str, str] = ("One miss costs as much as", "false alarms")
    outcome_names: tuple[str, ...] = ("caught", "missed", "false alarms", "rightly left")


_MULTILABEL_TEXT = SliderText(
    "Decision threshold: recall against precision",
    "A lower threshold gives more labels, right and wrong. Every pair of row and label counts.",
    ("Has the label", "Lacks it"),
    ("Given", "Not given"),
    "of the true labels are found",
    "of the given labels are right",
    ("One missed label costs as much as", "wrong ones"),
    ("found", "missed", "wrongly given", "rightly left"),
)
_REVIEW_TEXT = SliderText(
    "Choose when a person should check",
    "Rows on which the model is less sure than the threshold go to review.",
    ("Model wrong", "Model right"),
    ("Reviewed", "Not reviewed"),
    "of its mistakes go to review",
    "of the reviewed rows are mistakes",
    ("One mistake that slips through costs as much as", "needless reviews"),
    ("caught", "slip through", "needless", "rightly left"),
)


@dataclass(frozen=True)
class ThresholdSlider:
    """Presents one target's threshold sweep to the template."""

    sweep: ThresholdSweep
    evaluation: TargetEvaluation

    @property
    def text(self) -> SliderText:
        """The text for the kind of decision that the threshold makes."""
        if self.sweep.mode in ("tags", "review"):
            return _MULTILABEL_TEXT if self.sweep.mode == "tags" else _REVIEW_TEXT
        positive = self.evaluation.task.positive_class
        [negative] = (name for name in self.evaluation.task.classes or [] if name != positive)
        return SliderText(
            "Decision threshold: recall against precision",
            "A lower threshold catches more, and raises more false alarms.",
            (f"Is {quote_name(positive)}", f"Is {quote_name(negative)}"),
            ("Flagged", "Not flagged"),
            f"of the rows that are {quote_name(positive)} are caught",
            "of the flags are right",
        )

    @property
    def sweep_json(self) -> str:
        """The operating points as JSON, for threshold_slider.js."""
        sweep = self.sweep
        operating_points = [
            {"truePositives": point.true_positives, "falsePositives": point.false_positives}
            | self._format_threshold(point)
            for point in sweep.operating_points
        ]
        return json.dumps(
            {
                "points": operating_points,
                "initialIndex": sweep.current_index,
                "positives": sweep.positives,
                "negatives": sweep.negatives,
                "rowCount": self._row_count,
            }
        )

    @property
    def initial_values(self) -> dict[str, str]:
        """The formatted values at the run's threshold, which are shown if scripts are disabled."""
        sweep, point = self.sweep, self.sweep.operating_points[self.sweep.current_index]
        false_negatives = sweep.positives - point.true_positives
        texts = self._format_threshold(point)
        counts = {
            "true_positives": point.true_positives,
            "false_negatives": false_negatives,
            "false_positives": point.false_positives,
            "true_negatives": sweep.negatives - point.false_positives,
            "cost": 100
            * (sweep.false_negative_cost * false_negatives + point.false_positives)
            / self._row_count,
        }
        denominators = {
            "recall": sweep.positives,
            "precision": point.true_positives + point.false_positives,
        }
        return {
            **{name: f"{abs(count):,.1f}".removesuffix(".0") for name, count in counts.items()},
            **{
                name: f"{point.true_positives / total:.1%}" if total else "n/a"
                for name, total in denominators.items()
            },
            "threshold": texts["label"],
            "config": texts["config"],
        }

    @property
    def _row_count(self) -> float:
        decisions_per_row = (
            len(self.evaluation.task.classes or []) if self.sweep.mode == "tags" else 1
        )
        return (self.sweep.positives + self.sweep.negatives) / decisions_per_row

    def _format_threshold(self, point: OperatingPoint) -> dict[str, str]:
        """Returns the threshold's display label, and the config line that selects it."""
        if point.threshold is None:
            return {
                "label": "each label's own",
                "config": "# The run's own choice needs no change.",
            }
        if self.sweep.mode == "review" and not point.threshold:
            return {"label": "no review", "config": "# Leave decision.review_below out."}
        key = "review_below" if self.sweep.mode == "review" else "threshold"
        # The shortest decimal that round-trips as float32. YAML would parse an exponent as text.
        exact_text = np.format_float_positional(np.float32(point.threshold), trim="-")
        label = (
            f"{point.threshold:.3g}"
            if len(exact_text) > 8 and point.threshold < 0.99
            else exact_text
        )
        return {"label": label, "config": f"decision: {{{key}: {exact_text}}}"}
