"""Image features that a pretrained model encodes."""

from dataclasses import dataclass, replace
from typing import Any, Self

from annctl.data.images.spec import ImageSpec
from annctl.errors import UserError
from annctl.features.base import FitContext
from annctl.features.capabilities import LayerConfigs, PretrainedFeature, TransformerCost
from annctl.features.image import ImageFeature
from annctl.features.model_files import read_image_side, read_model_json
from annctl.features.pretrained.architecture import IMAGE_FAMILIES, TransformerArchitecture
from annctl.features.pretrained.model_specs import DEFAULT_IMAGE_MODEL
from annctl.features.summary import ColumnSummary

# (minimum, maximum) by preset. More patches are slower, but more accurate even for small images.
_PATCHES_PER_SIDE = {"fast": (11, 11), "default": (14, 16), "best": (16, 16)}


@dataclass(frozen=True, kw_only=True)
class PretrainedImageFeature(PretrainedFeature, ImageFeature):
    """An image column with a pretrained encoder."""

    source: str  # A Hub repository or a local directory.
    architecture: TransformerArchitecture | None  # None for a convolutional network
    embedding_size: int

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        """Reads the model's config, and selects an input size for the model and the images."""
        from annctl.data.images.decoding import infer_image_size_and_color

        column_config = context.column_config
        source = (
            DEFAULT_IMAGE_MODEL if column_config.encoder == "auto" else str(column_config.encoder)
        )
        model_config, architecture, side = read_model_json(source), None, read_image_side(source)
        if "resnet" in model_config.get("architecture", "") and "num_features" in model_config:
            embedding_size = model_config["num_features"]
        else:
            architecture = TransformerArchitecture.from_source(source, IMAGE_FAMILIES)
            embedding_size = architecture.output_size
            if architecture.family != "vit":
                native_size, _ = infer_image_size_and_color(sorted(context.column.values))
                side = _choose_input_side(
                    architecture, min(native_size), context.requirements.preset
                )
        size = list(column_config.size or (side, side))
        if architecture and min(size) < architecture.patch_size:
            problem = f"'{source}' reads patches of {architecture.patch_size} pixels."
            raise UserError(problem, "Give a larger size, or leave it out.")
        # These models were pretrained on crops, so stretched images are out of distribution.
        resize_mode, color = column_config.fit or "crop", column_config.color or "rgb"
        return cls(
            context.column_name,
            "image",
            size,
            color,
            resize_mode,
            source=source,
            architecture=architecture,
            embedding_size=embedding_size,
        )

    def get_config(self) -> dict[str, Any]:
        """Adds the resolved `encoder`."""
        return super().get_config() | {"encoder": self.source}

    @property
    def image_spec(self) -> ImageSpec:
        """Uses bicubic resampling, as the models' pretraining did."""
        return replace(super().image_spec, resampling="bicubic")

    def get_export_spec(self) -> dict[str, Any]:
        """Returns the image spec and the pixel layout."""
        rule = "upright pixels from 0 to 255, resized with antialiasing, flattened row by row"
        return super().get_export_spec() | {"rule": rule}

    @property
    def encoder_output_size(self) -> int:
        """The size of the model's pooled output."""
        return self.embedding_size

    @property
    def transformer_cost(self) -> TransformerCost | None:
        """The cost of one image: its patches and the class token."""
        if (model := self.architecture) is None:
            return None
        height, width = self.size
        patch_count = (height // model.patch_size) * (width // model.patch_size)
        return model.estimate_cost(1 + patch_count)

    def get_default_encoder(self, row_count: int) -> LayerConfigs:
        """Returns the pretrained model, followed by normalization."""
        return [{"Pretrained": {"source": self.source}}, {"Normalization": {}}]

    def format_summary(self, summary: ColumnSummary) -> str:
        """Returns the model's source, the image size and the color mode."""
        return f"{self.source}, {super().format_summary(summary)}"


def _choose_input_side(architecture: TransformerArchitecture, native_side: int, preset: str) -> int:
    min_patch_count, max_patch_count = _PATCHES_PER_SIDE[preset]
    return architecture.patch_size * max(
        min_patch_count, min(round(native_side / architecture.patch_size), max_patch_count)
    )
