"""Image features, resized to one shape. They stay uint8 until the network scales them to 0..1."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from annctl.data.images.spec import ImageSpec
from annctl.data.parsing.columns import ColumnFormat, ParsedColumn, ValueType
from annctl.features.base import FitContext, ModelInputSpec
from annctl.features.capabilities import LayerConfigs, VectorFeature
from annctl.features.model_files import read_image_side
from annctl.features.ops import Array, ArrayOps
from annctl.features.summary import ColumnSummary
from annctl.reason_codes import Reason, ReasonCode
from annctl.serialization import serialize

if TYPE_CHECKING:
    from annctl.config.requirements import InputRequirements

_DEFAULT_SIDE = 64
_MIN_ROWS_FOR_DEEP_ENCODER = 30_000
_EMBEDDING_SIZE = 128
_NON_IMAGE_LAYERS = ("Dense", "PackedDense", "TableEmbedding", "SwiGLU", "Embedding", "Reshape")


@dataclass(frozen=True)
class ImageFeature(VectorFeature):
    """An image column, whose cells are paths or encoded bytes.

    Attributes:
        size: [height, width] in pixels.
        color: "rgb" or "grey".
        resize_mode: The config's `fit`, which resolves a different aspect ratio.
    """

    size: list[int]
    color: str
    resize_mode: str

    value_type: ClassVar[ValueType] = "image"
    preprocessing_types: ClassVar[tuple[str, ...]] = ("image",)
    references_files: ClassVar[bool] = True
    statistic_name: ClassVar[str] = "brightness "

    @classmethod
    def get_unsupported_reason(
        cls, requirements: InputRequirements, is_listed: bool, is_only_feature: bool
    ) -> Reason | None:
        """Rejects images unless the network takes one row at a time."""
        if requirements.is_row_wise:
            return None
        return Reason(ReasonCode.UNSUPPORTED_IMAGE)

    @classmethod
    def needs_encoder(cls, column_type: str | None, requirements: InputRequirements) -> bool:
        """Always true for images."""
        return True

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        """Takes the size and color mode from the config, or infers them from a sample of images."""
        from annctl.data.images.decoding import infer_image_size_and_color

        column_config, pretrained_source = (
            context.column_config,
            context.requirements.pretrained_source,
        )
        size, has_color = infer_image_size_and_color(sorted(context.column.values))
        if pretrained_source and not column_config.size:
            side = read_image_side(pretrained_source)
            size = (side, side)
        elif max(size) > _DEFAULT_SIDE:
            size = (_DEFAULT_SIDE, _DEFAULT_SIDE)
        color = column_config.color or ("rgb" if has_color or pretrained_source else "grey")
        resize_mode = column_config.fit or "stretch"
        return cls(
            context.column_name, "image", list(column_config.size or size), color, resize_mode
        )

    def get_config(self) -> dict[str, Any]:
        """Adds `size`, `color` and `fit`."""
        return super().get_config() | {
            "size": self.size,
            "color": self.color,
            "fit": self.resize_mode,
        }

    @property
    def shape(self) -> tuple[int, ...]:
        """(height, width, channels)."""
        return self.image_spec.height, self.image_spec.width, self.image_spec.channels

    @property
    def width(self) -> int:
        """The number of values in a flattened image."""
        return math.prod(self.shape)

    @property
    def encoder_output_size(self) -> int:
        """The size of the default encoder's last layer."""
        return _EMBEDDING_SIZE

    @property
    def image_spec(self) -> ImageSpec:
        """The shape and resize mode of every image."""
        height, width = self.size
        channels = 3 if self.color == "rgb" else 1
        return ImageSpec(height, width, channels, self.resize_mode)

    @property
    def default_value(self) -> None:
        """None: a missing image is not imputed."""
        return None

    def sample_values(self, summary: ColumnSummary, quantile_levels: np.ndarray) -> np.ndarray:
        """Returns uniformly gray images, since a run stores only the brightness distribution."""
        brightness = (
            np.nan_to_num(summary.estimate_quantiles(quantile_levels)).round().astype(np.uint8)
        )
        return np.tile(brightness[:, None, None, None], self.shape)

    def get_input_specs(self) -> list[ModelInputSpec]:
        """Returns no inputs: pixels are passed separately."""
        return []

    def decode(self, cells: ParsedColumn) -> tuple[ParsedColumn, dict[int, str]]:
        """Returns the pixels, and the error of each unreadable image by row index."""
        from annctl.data.images.decoding import decode_images

        pixels, failures = decode_images(cells.values, self.image_spec)
        return ParsedColumn(cells.column_format, pixels), failures

    def transform(self, values: Array, ops: ArrayOps) -> Array:
        """Returns the pixels."""
        return ops.decode_images(values, self.image_spec)

    def get_default_encoder(self, row_count: int) -> LayerConfigs:
        """Returns convolution blocks that halve the resolution down to a few pixels."""
        side, filters = min(self.size), 16
        layers: LayerConfigs = []
        if side >= 48:  # Without a stride, the first layers dominate the time for a large image.
            layers += _make_convolution_block(filters, strides=2)
            side = math.ceil(side / 2)
        while side >= 6 or not layers:
            filters = min(2 * filters, 128)
            # A large dataset benefits from a second convolution, where it costs least.
            if row_count >= _MIN_ROWS_FOR_DEEP_ENCODER and 6 <= side <= 16:
                layers += _make_convolution_block(filters)
            layers += _make_convolution_block(filters, use_pooling=True)
            side = math.ceil(side / 2)
        projection = {"Dense": {"units": _EMBEDDING_SIZE, "activation": "relu"}}
        return [*layers, {"Flatten": {}}, {"Dropout": {"rate": 0.3}}, projection]

    def accepts_first_layer(self, layer_name: str) -> bool:
        """Accepts any layer except those that take a vector or ids."""
        return layer_name not in _NON_IMAGE_LAYERS

    def compute_statistic(self, column: ParsedColumn) -> np.ndarray:
        """Returns each image's mean brightness."""
        return column.values.mean(axis=(1, 2, 3))

    def find_issues(self, column: ParsedColumn, summary: ColumnSummary) -> dict[str, np.ndarray]:
        """Returns no issues: a row without its image gets no prediction."""
        return {}

    def format_summary(self, summary: ColumnSummary) -> str:
        """Returns the size and color mode."""
        return f"{self.size[0]} x {self.size[1]}, {self.color}"

    def get_json_schema(self) -> dict[str, Any]:
        """Returns a schema for base64 content. A request never gives a path."""
        return {"type": "string", "contentEncoding": "base64"}

    def get_export_spec(self) -> dict[str, Any]:
        """Returns the image spec and the pixel layout."""
        rule = (
            "upright pixels from 0 to 255, resized by `resampling` with antialiasing; "
            "beside other columns, flattened row by row"
        )
        return {"rule": rule, **serialize(self.image_spec)}

    def to_signature_values(self, column: ParsedColumn) -> list[Any]:
        """Encodes the pixels as PNG, which all decoders read identically."""
        from annctl.data.images.decoding import encode_png

        return [encode_png(pixels) for pixels in column.values]

    def get_edge_case_values(self) -> list[Any]:
        """Returns a black, a white and two random images."""
        pixels = np.random.default_rng(0).integers(0, 256, (4, *self.shape), np.uint8)
        pixels[0], pixels[1] = 0, 255
        return self.to_signature_values(ParsedColumn(ColumnFormat("image"), pixels))


def _make_convolution_block(
    filters: int, strides: int = 1, use_pooling: bool = False
) -> LayerConfigs:
    """Pools before batch normalization, which then processes a quarter of the values."""
    arguments = {"filters": filters, "kernel_size": 3, "strides": strides, "padding": "same"}
    layers: LayerConfigs = [{"Conv2D": arguments | {"use_bias": False}}]
    if use_pooling:
        layers.append({"MaxPooling2D": {"padding": "same"}})
    return [*layers, {"BatchNormalization": {"momentum": 0.9}}, {"ReLU": {}}]
