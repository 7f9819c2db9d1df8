"""Layer that wraps a pretrained transformer, or a convolutional backbone from KerasHub."""

from typing import Any

import numpy as np

import annctl.runs.stored_keys  # noqa: F401 - Declares the keys of `TransformerArchitecture`.
from annctl.errors import UserError, require_extra
from annctl.features.model_files import download_model_directory, read_model_json
from annctl.features.pretrained.architecture import (
    IMAGE_FAMILIES,
    TEXT_FAMILIES,
    TransformerArchitecture,
)
from annctl.network.backend import keras, ops
from annctl.network.layers.transformer import Transformer
from annctl.network.layers.transformer_weights import read_weights
from annctl.serialization import deserialize, serialize

_FAMILIES = (*TEXT_FAMILIES, *IMAGE_FAMILIES)


@keras.saving.register_keras_serializable(package="annctl")
class Pretrained(keras.layers.Layer):
    """Outputs one vector per image (pixels in [0, 1]) or per sequence of token ids.

    Args:
        source: `NAME` or `NAME@REVISION` on Hugging Face, or a local directory.
        trainable: Whether the backbone's weights are trained.
        stored: The backbone's architecture and pixel scaling, as written by `get_config`. With
            it, a saved model loads without access to `source`. A warm start adds the key
            `for_training`.
        layers: Number of leading transformer blocks to use. Default: all.
    """

    def __init__(
        self,
        source: str,
        trainable: bool = False,
        stored: dict[str, Any] | None = None,
        layers: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})  # Half precision cannot hold ids.
        self.source = source
        self._is_stored = bool(stored)
        self._is_for_inference = bool(stored and not stored.get("for_training"))
        self.architecture: TransformerArchitecture | None = None
        if stored:
            self.scale, self.offset = stored["scale"], stored["offset"]
            if "architecture" in stored:
                self.architecture = deserialize(TransformerArchitecture, stored["architecture"])
            else:
                _import_keras_hub()
                backbone = stored["backbone"]
                self.backbone = keras.saving.deserialize_keras_object(backbone, safe_mode=True)
        elif "model_type" in read_model_json(source):
            self.architecture = TransformerArchitecture.from_source(source, _FAMILIES).truncate(
                layers
            )
            self.scale, self.offset = (
                _read_pixel_scaling(source) if self.architecture.patch_size else ([], [])
            )
        else:
            self.backbone, self.scale, self.offset = _load_keras_hub_backbone(source)
        self.trainable = trainable

    def build(self, input_shape: tuple[Any, ...]) -> None:
        """Creates a transformer backbone, with position embeddings resized to the image size."""
        if (architecture := self.architecture) is not None:
            if bool(architecture.patch_size) != (len(input_shape) == 4):
                raise UserError(f"'{self.source}' is a model for another kind of column.")
            grid = [side // architecture.patch_size for side in input_shape[1:-1]]
            weights = None if self._is_stored else read_weights(self.source, architecture, grid)
            self.backbone = Transformer(architecture, grid, weights)
            # A new backbone is frozen later, so that it can be unfrozen.
            if self._is_for_inference:
                self.backbone.trainable = self.trainable

    def scale_inputs(self, inputs: Any) -> Any:
        """Scales pixels to the backbone's input range. Token ids are returned unchanged."""
        if not self.scale:
            return inputs
        scale, offset = np.array(self.scale, np.float32), np.array(self.offset, np.float32)
        # Broadcasting also converts grayscale to RGB.
        return inputs * (255 * scale) + offset

    def call(self, inputs: Any) -> Any:
        """Returns the backbone's pooled features."""
        if self.architecture:
            return self.backbone(self.scale_inputs(inputs))
        # Batch normalization statistics stay frozen, also during fine-tuning.
        features = self.backbone(self.scale_inputs(inputs), training=False)
        return ops.mean(features, axis=tuple(range(1, len(features.shape) - 1)))

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        """Returns (batch, vector width)."""
        if self.architecture:
            return input_shape[0], self.architecture.output_size
        return input_shape[0], self.backbone.output_shape[-1]

    def get_config(self) -> dict[str, Any]:
        """Returns constructor arguments that recreate the layer without reading `source`."""
        stored: dict[str, Any] = {"scale": list(self.scale), "offset": list(self.offset)}
        if self.architecture:
            stored["architecture"] = serialize(self.architecture)
        else:
            stored["backbone"] = keras.saving.serialize_keras_object(self.backbone)
        return super().get_config() | {"source": self.source, "stored": stored}


def _read_pixel_scaling(source: str) -> tuple[list[float], list[float]]:
    """Returns the per-channel scale and offset from [0, 255] to a transformer's input range."""
    settings = read_model_json(source, "preprocessor_config.json")
    scale = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1.0
    if not settings.get("do_normalize", True):
        return _broadcast_to_channels(scale, 1.0), _broadcast_to_channels(None, 0.0)
    mean, stddev = (np.array(settings.get(key, 0.5)) for key in ("image_mean", "image_std"))
    return _broadcast_to_channels(scale / stddev, 1.0), _broadcast_to_channels(-mean / stddev, 0.0)


def _import_keras_hub() -> Any:
    """Imports KerasHub, which registers its backbones for deserialization."""
    require_extra("pretrained", "keras_hub")
    import keras_hub

    return keras_hub


def _load_keras_hub_backbone(source: str) -> tuple[keras.Model, list[float], list[float]]:
    hub = _import_keras_hub()
    preset = str(download_model_directory(source))
    try:
        backbone = hub.models.Backbone.from_preset(preset)
        converter = hub.layers.ImageConverter.from_preset(preset)
        scale, offset = converter.scale, converter.offset
    # The Hub client and KerasHub raise many exception types.
    except Exception as error:
        reason = " ".join(str(error).split())[:300]
        hint = "Give a backbone for images that KerasHub converts, such as timm/resnet18.a1_in1k."
        raise UserError(f"'{source}' could not be loaded: {reason}", hint) from error
    return backbone, _broadcast_to_channels(scale, 1.0), _broadcast_to_channels(offset, 0.0)


def _broadcast_to_channels(value: Any, default: float) -> list[float]:
    return np.broadcast_to(default if value is None else value, 3).astype(float).tolist()
