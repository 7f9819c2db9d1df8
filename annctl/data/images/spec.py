"""Image file extensions, and the specification to which images are resized."""

from dataclasses import dataclass

from annctl.serialization import declare_keys

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".pjp", ".mpo"),
    *(".heic", ".heif", ".hif", ".avif"),
    *(".png", ".apng", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
)


@dataclass(frozen=True)
class ImageSpec:
    """The shape of the network's image input, and how images are resized to it.

    Attributes:
        height: Height in pixels.
        width: Width in pixels.
        channels: 1 for grayscale, 3 for RGB.
        resize_mode: How a different aspect ratio is handled: `stretch`, `crop` or `pad`.
        resampling: The interpolation filter: `bilinear` or `bicubic`.
    """

    height: int
    width: int
    channels: int
    resize_mode: str
    resampling: str = "bilinear"


declare_keys(
    ImageSpec,
    height="height",
    width="width",
    channels="channels",
    resize_mode="fit",
    resampling="resampling",
)
