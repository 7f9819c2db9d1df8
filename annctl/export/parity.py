"""Sample rows and edge cases on which every export must match the trained model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from annctl.data.parsing.columns import ParsedColumn, parse_columns
from annctl.data.readers.records import convert_to_arrow_array
from annctl.data.table import ReadOptions, Table
from annctl.features.ops import ArrayOps
from annctl.features.preprocessor import Preprocessor
from annctl.network.inference_model import InferenceModel
from annctl.tasks.targets import Targets

_MAX_SAMPLE_ROWS_WITH_IMAGES = 4
_RELATIVE_TOLERANCE = 2e-3  # float32 rounding differs between runtimes.


@dataclass(frozen=True)
class ParityCheckData:
    """The inputs and expected outputs of a parity check.

    Attributes:
        raw_columns: The rows by column name, as the SavedModel takes them.
        model_inputs: The preprocessed rows, as LiteRT and ONNX take them.
        expected_outputs: The trained model's output, of shape (rows, outputs).
        output_scales: The typical magnitude of each output, which sets its absolute tolerance.
    """

    raw_columns: dict[str, np.ndarray]
    model_inputs: np.ndarray
    expected_outputs: np.ndarray
    output_scales: np.ndarray

    @classmethod
    def from_model(
        cls, model: InferenceModel, sample: Mapping[str, ParsedColumn], options: ReadOptions
    ) -> Self:
        """Runs `model` on the rows of `sample`, which may be empty, followed by edge cases."""
        preprocessor = model.inputs
        raw_columns, columns = build_parity_rows(preprocessor, sample, options)
        model_inputs = preprocessor.transform_columns(columns)[:]
        if preprocessor.window:
            row_count = len(model_inputs)
            windows = (np.arange(row_count)[:, None] + np.arange(preprocessor.window)) % row_count
            raw_columns = {name: values[windows] for name, values in raw_columns.items()}
            model_inputs = model_inputs[windows]
        tasks = model.targets.tasks
        scales = np.repeat(
            [task.get_center_and_scale()[1] for task in tasks],
            [task.output_width for task in tasks],
        )
        return cls(raw_columns, model_inputs, np.asarray(model(model_inputs)), scales)

    def is_close(self, actual: np.ndarray, expected: np.ndarray, scale: np.ndarray | float) -> bool:
        """Returns whether `actual` is within tolerance wherever `expected` is finite."""
        if actual.shape != expected.shape:
            return False
        tolerance = _RELATIVE_TOLERANCE * (scale + np.abs(np.nan_to_num(expected)))
        return bool(((np.abs(actual - expected) <= tolerance) | ~np.isfinite(expected)).all())

    def matches_graph(self, graph: Callable[[np.ndarray], np.ndarray]) -> bool:
        """Returns whether `graph` gives the expected output, for the first row and for all."""
        return all(
            self.is_close(
                graph(self.model_inputs[:row_count]),
                self.expected_outputs[:row_count],
                self.output_scales,
            )
            for row_count in (1, None)
        )

    def matches_predictions(
        self, batches: Sequence[Mapping[str, np.ndarray]], targets: Targets
    ) -> bool:
        """Checks a SavedModel's outputs, where each batch covers a prefix of these rows.

        Only floating-point outputs are compared, since rounding can change a predicted class.
        """
        by_target = targets.format_predictions(self.expected_outputs, ArrayOps())
        for task, prefix, outputs in zip(targets.tasks, targets.prefixes, by_target, strict=True):
            center, scale = task.get_center_and_scale()
            for name, expected in outputs.items():
                if not isinstance(expected, np.ndarray) or expected.dtype.kind != "f":
                    continue
                for actual in (batch[prefix + name] for batch in batches):
                    if not self.is_close(actual - center, expected[: len(actual)] - center, scale):
                        return False
        return True


def build_parity_rows(
    preprocessor: Preprocessor, sample: Mapping[str, ParsedColumn], options: ReadOptions
) -> tuple[dict[str, np.ndarray], dict[str, ParsedColumn]]:
    """Returns `sample` plus edge cases twice: as SavedModel inputs, and as parsed columns."""
    raw_columns = _build_raw_columns(preprocessor, sample)
    cells = {
        feature.column: convert_to_arrow_array(
            feature.to_dataframe_values(raw_columns[feature.column])
        )
        for feature in preprocessor.features
    }
    row_count = len(next(iter(raw_columns.values())))
    table = Table(cells, ["export check"], np.zeros(row_count), options)
    column_formats = {name: preprocessor.column_formats[name] for name in raw_columns}
    return raw_columns, preprocessor.decode(parse_columns(table, column_formats)).columns


def _build_raw_columns(
    preprocessor: Preprocessor, sample: Mapping[str, ParsedColumn]
) -> dict[str, np.ndarray]:
    sample_rows = slice(_MAX_SAMPLE_ROWS_WITH_IMAGES if preprocessor.image_features else None)
    raw_columns = {}
    for feature in preprocessor.features:
        values = feature.to_signature_values(sample[feature.column][sample_rows]) if sample else []
        dtype = object if feature.dtype == "string" else feature.dtype
        raw_columns[feature.column] = np.array(values + feature.get_edge_case_values(), dtype)
    return raw_columns
