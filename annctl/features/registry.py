"""The feature classes, by `preprocessing` type and by value type."""

from annctl.features.base import Feature
from annctl.features.categorical import CategoricalFeature
from annctl.features.datetime import DatetimeFeature
from annctl.features.exposure import ExposureFeature
from annctl.features.image import ImageFeature
from annctl.features.multihot.feature import MultiHotFeature
from annctl.features.numeric import NumericFeature
from annctl.features.text.feature import TextFeature

# An unlisted column gets the first class that has its value type.
_FEATURE_CLASSES: tuple[type[Feature], ...] = (
    NumericFeature,
    CategoricalFeature,
    MultiHotFeature,
    DatetimeFeature,
    TextFeature,
    ImageFeature,
    ExposureFeature,
)
FEATURES_BY_TYPE = {
    name: feature for feature in _FEATURE_CLASSES for name in feature.preprocessing_types
}
FEATURES_BY_VALUE_TYPE = {feature.value_type: feature for feature in reversed(_FEATURE_CLASSES)}
