"""The indices of each column's values in the last axis of a layer's input."""

from dataclasses import dataclass
from itertools import groupby
from typing import Self

from annctl.features.preprocessor import Preprocessor


@dataclass(frozen=True)
class ColumnSpans:
    """The ascending indices of each column's values, which need not be consecutive."""

    indices_by_column: dict[str, list[int]]

    @classmethod
    def from_preprocessor(cls, inputs: Preprocessor) -> Self:
        """Returns the indices in the network's input: the `input_specs`, then any pixels."""
        columns = [column for column, _ in inputs.input_specs]
        for image in inputs.image_features:
            columns += [image.column] * image.width
        indices: dict[str, list[int]] = {}
        for index, column in enumerate(columns):
            indices.setdefault(column, []).append(index)
        return cls(indices)

    @classmethod
    def from_widths(cls, widths: dict[str, int]) -> Self:
        """Returns the indices of consecutive columns."""
        indices, start = {}, 0
        for column, width in widths.items():
            indices[column] = list(range(start, start + width))
            start += width
        return cls(indices)

    @property
    def width(self) -> int:
        """The total number of values."""
        return sum(map(len, self.indices_by_column.values()))

    def list_spans(self, columns: list[str]) -> list[tuple[int, int]]:
        """Returns the fewest `[start, end)` ranges that select `columns` in their order."""
        indices = [index for column in columns for index in self.indices_by_column[column]]
        runs = [list(run) for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]
        return [(run[0][1], run[-1][1] + 1) for run in runs]

    def select_columns(self, columns: list[str]) -> Self:
        """Returns the indices in the concatenation of `list_spans(columns)`."""
        return self.from_widths({column: len(self.indices_by_column[column]) for column in columns})

    def replace_encoded(self, encoded_widths: dict[str, int]) -> Self:
        """Returns the indices in the output of `ColumnEncoders`, given each encoder's width."""
        widths = {
            column: len(indices)
            for column, indices in self.indices_by_column.items()
            if column not in encoded_widths
        }
        return self.from_widths(widths | encoded_widths)
