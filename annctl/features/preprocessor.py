"""Converts parsed columns to the single array that a model's graph takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, ClassVar, NamedTuple

import numpy as np

from annctl.data.parsing.columns import ColumnFormat, ParsedColumn
from annctl.data.readers.image_directory import IMAGE_COLUMN
from annctl.data.threads import map_in_threads
from annctl.features.base import Feature, ModelInputSpec
from annctl.features.capabilities import PretrainedFeature
from annctl.features.image import ImageFeature
from annctl.features.numeric import NumericFeature, NumericScaler
from annctl.features.ops import Array, ArrayOps

NUMERIC_MATRIX_KEY = " numbers"  # No column's name starts with a space.
_ROLE_ORDER = {"number": 0, "flag": 1, "id": 2, "token": 3, "subword": 4}
_TILE_ROW_COUNT, _TILE_CELL_COUNT = 8000, 1 << 19
_MIN_CELLS_FOR_THREADS = 1 << 21
ANY_STEP_COUNT = -1  # From `get_step_count`, for an input of variable length.


class DecodedColumns(NamedTuple):
    """Parsed columns in which images are decoded to pixels."""

    columns: dict[str, ParsedColumn]
    failures: dict[int, str]  # The reason that each row cannot be predicted, by row index.
    unreadable_counts: dict[str, int]  # The number of unreadable images, by column.


class _ColumnBlock(NamedTuple):
    """Adjacent numeric columns, and their indices in a preprocessed row."""

    column_slice: slice
    indicator_indices: list[int]
    scaler: NumericScaler


@dataclass(frozen=True)
class Preprocessor:
    """A model's fitted features.

    A preprocessed row has the numeric values, their missing indicators, the other features, and
    then any flattened images. An image that is the only feature and has no pretrained encoder keeps
    its shape instead.

    Attributes:
        features: One per input column.
        column_formats: How each column is parsed.
        is_ordered_by_role: Whether the network's inputs are sorted by role, as `TableEmbedding`
            requires, rather than by column.
        window: Number of consecutive rows per example, for sequence data.
        max_time_step: The longest allowed time between two rows of a window.
    """

    features: list[Feature]
    column_formats: dict[str, ColumnFormat]
    is_ordered_by_role: bool = False
    window: int | None = None
    max_time_step: float | None = None

    # Whether all numeric columns have one shape, so that one matrix can hold them.
    supports_compact_signature: ClassVar[bool] = True

    @property
    def column_types(self) -> dict[str, str]:
        """Each column's `preprocessing` type."""
        return {feature.column: feature.type for feature in self.features}

    def get_step_count(self, column: str) -> int | None:
        """Returns how many values of `column` one prediction takes; None for a single value."""
        return self.window

    @cached_property
    def features_by_column(self) -> dict[str, Feature]:
        """The features by column name."""
        return {feature.column: feature for feature in self.features}

    @cached_property
    def numeric_features(self) -> list[NumericFeature]:
        """The numeric features, which are transformed as one matrix."""
        return [feature for feature in self.features if isinstance(feature, NumericFeature)]

    @cached_property
    def image_features(self) -> list[ImageFeature]:
        """The features of image columns."""
        return [feature for feature in self.features if isinstance(feature, ImageFeature)]

    @property
    def image_alias(self) -> dict[str, str]:
        """Maps `image`, the name that flags and directories use, to the only image column."""
        if len(self.image_features) != 1 or IMAGE_COLUMN in self.features_by_column:
            return {}
        return {IMAGE_COLUMN: self.image_features[0].column}

    @property
    def has_raw_images(self) -> bool:
        """Whether any image column lacks a pretrained encoder."""
        return not all(isinstance(image, PretrainedFeature) for image in self.image_features)

    @property
    def is_single_raw_image(self) -> bool:
        """Whether the only feature is an image without a pretrained encoder."""
        return len(self.features) == len(self.image_features) == 1 and self.has_raw_images

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of one preprocessed row."""
        if self.is_single_raw_image:
            return self.image_features[0].shape
        width = self._tabular_width + self._pixel_count
        return (self.window, width) if self.window else (width,)

    @cached_property
    def network_shape(self) -> tuple[int, ...]:
        """The shape of one row of the network's input: the `input_specs`, then any pixels."""
        if self.is_single_raw_image:
            return self.shape
        return (*self.shape[:-1], len(self.input_specs) + self._pixel_count)

    @cached_property
    def indices_by_column(self) -> dict[str, list[int]]:
        """The indices of each column's values in a preprocessed row."""
        indices = {number.column: [index] for index, number in enumerate(self.numeric_features)}
        index = len(indices)
        for number in self.numeric_features:
            if number.has_missing_indicator:
                indices[number.column].append(index)
                index += 1
        for feature in [*self._other_features, *self.image_features]:
            indices[feature.column] = list(range(index, index + feature.width))
            index += feature.width
        return indices

    @cached_property
    def input_specs(self) -> list[tuple[str, ModelInputSpec]]:
        """(column, spec) of each network input. `source_index` refers to a preprocessed row."""
        specs = [
            (
                feature.column,
                replace(
                    spec, source_index=self.indices_by_column[feature.column][spec.source_index]
                ),
            )
            for feature in self.features
            for spec in feature.get_input_specs()
        ]
        if self.is_ordered_by_role:
            specs.sort(key=lambda entry: _ROLE_ORDER[entry[1].role])
        return specs

    def decode(self, columns: Mapping[str, ParsedColumn]) -> DecodedColumns:
        """Decodes images to pixels, and finds the rows that cannot be predicted."""
        decoded, unreadable_counts = dict(columns), {}
        failures: dict[int, str] = {}
        for feature in [*self._other_features, *self.image_features]:
            decoded[feature.column], column_failures = feature.decode(columns[feature.column])
            prefix = f"'{feature.column}': " if len(self.image_features) > 1 else ""
            failures |= {row: prefix + reason for row, reason in column_failures.items()}
            if feature.references_files:
                unreadable_counts[feature.column] = len(column_failures)
        return DecodedColumns(decoded, failures, unreadable_counts)

    def merge_numeric_columns(
        self, values: Mapping[str, Array], ops: ArrayOps
    ) -> Mapping[str, Array]:
        """Returns `values` with the numeric columns stacked under `NUMERIC_MATRIX_KEY`."""
        if NUMERIC_MATRIX_KEY in values or not self.numeric_features:
            return values
        other_values = dict(values)
        numbers = [other_values.pop(feature.column) for feature in self.numeric_features]
        return {NUMERIC_MATRIX_KEY: ops.stack_numeric(numbers), **other_values}

    def transform(self, values: Mapping[str, Array], ops: ArrayOps) -> Array:
        """Returns preprocessed rows from `values` by column. Numeric columns may be merged."""
        if self.is_single_raw_image:
            return self.image_features[0].transform(values[self.image_features[0].column], ops)
        blocks = []
        if self.numeric_features:
            blocks += NumericScaler(self.numeric_features).transform(
                self.merge_numeric_columns(values, ops)[NUMERIC_MATRIX_KEY], ops
            )
        blocks += [
            feature.transform(values[feature.column], ops) for feature in self._other_features
        ]
        for image in self.image_features:
            pixels = image.transform(values[image.column], ops)
            blocks.append(ops.xp.reshape(pixels, (-1, image.width)))
        return ops.xp.concatenate(blocks, axis=-1) if len(blocks) > 1 else blocks[0]

    def transform_columns(self, columns: Mapping[str, ParsedColumn]) -> Any:
        """Runs `transform` in NumPy. With images, the result is lazy and supports only slicing."""
        pixels = [columns[image.column].values for image in self.image_features]
        if self.is_single_raw_image:
            return pixels[0]
        table = self._transform_tabular(columns)
        return LazyConcatenation([table, *pixels]) if pixels else table

    def count_rows(self, columns: Mapping[str, ParsedColumn]) -> int:
        """Returns the number of rows in `columns`."""
        return len(columns[self.features[0].column].values)

    def _transform_tabular(self, columns: Mapping[str, ParsedColumn]) -> np.ndarray:
        """Transforms all features but images. Numeric columns go in cache-sized tiles."""
        ops, row_count = ArrayOps(), self.count_rows(columns)
        transformed = np.empty((row_count, self._tabular_width), np.float32)
        numbers = [columns[number.column].values for number in self.numeric_features]

        def fill_tile(start_row: int, block: _ColumnBlock) -> None:
            row_slice, values = (
                slice(start_row, start_row + _TILE_ROW_COUNT),
                numbers[block.column_slice],
            )
            if row_count > _TILE_ROW_COUNT:
                values = [column[row_slice] for column in values]
            scaled, *indicators = block.scaler.transform(ops.stack_numeric(values), ops)
            transformed[row_slice, block.column_slice] = scaled
            if indicators:
                transformed[row_slice, block.indicator_indices] = indicators[0]

        tiles = list(
            product(range(0, row_count, _TILE_ROW_COUNT), self._get_column_blocks(row_count))
        )
        if row_count * len(numbers) >= _MIN_CELLS_FOR_THREADS:
            map_in_threads(lambda tile: fill_tile(*tile), tiles)
        else:
            for tile in tiles:
                fill_tile(*tile)
        for feature in self._other_features:
            start_index = self.indices_by_column[feature.column][0]
            values = feature.transform(feature.get_values(columns[feature.column]), ops)
            transformed[:, start_index : start_index + feature.width] = values
        return transformed

    def _get_column_blocks(self, row_count: int) -> list[_ColumnBlock]:
        """Splits the numeric columns into blocks that fill one tile at `row_count` rows."""
        width = _TILE_CELL_COUNT >> min(row_count, _TILE_ROW_COUNT).bit_length()
        if width not in self._column_blocks_by_width:
            blocks = []
            for start in range(0, len(self.numeric_features), width):
                features = self.numeric_features[start : start + width]
                indicator_indices = [
                    self.indices_by_column[feature.column][1]
                    for feature in features
                    if feature.has_missing_indicator
                ]
                blocks.append(
                    _ColumnBlock(
                        slice(start, start + len(features)),
                        indicator_indices,
                        NumericScaler(features),
                    )
                )
            self._column_blocks_by_width[width] = blocks
        return self._column_blocks_by_width[width]

    @cached_property
    def _column_blocks_by_width(self) -> dict[int, list[_ColumnBlock]]:
        return {}

    @cached_property
    def _other_features(self) -> list[Feature]:
        return [
            feature
            for feature in self.features
            if not isinstance(feature, NumericFeature) and not feature.references_files
        ]

    @cached_property
    def _tabular_width(self) -> int:
        return sum(feature.width for feature in [*self.numeric_features, *self._other_features])

    @cached_property
    def _pixel_count(self) -> int:
        return sum(image.width for image in self.image_features)


class LazyConcatenation:
    """Concatenates arrays into float32 rows on slicing, so that images stay uint8 until then."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self._arrays = arrays
        self._widths = [int(np.prod(array.shape[1:])) for array in arrays]
        self.dtype = np.dtype(np.float32)
        self.shape = (len(arrays[0]), sum(self._widths))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, row_slice: slice) -> np.ndarray:
        chunks = [array[row_slice] for array in self._arrays]
        flattened = [
            chunk.reshape(len(chunk), width)
            for chunk, width in zip(chunks, self._widths, strict=True)
        ]
        return np.concatenate(flattened, axis=1, dtype=np.float32)
