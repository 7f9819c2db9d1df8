"""The feature class of each column type that accepts `encoder`."""

from annctl.features.base import Feature
from annctl.features.pretrained.image import PretrainedImageFeature
from annctl.features.pretrained.text import PretrainedTextFeature

PRETRAINED_FEATURES_BY_TYPE: dict[str, type[Feature]] = {
    "text": PretrainedTextFeature,
    "image": PretrainedImageFeature,
}
