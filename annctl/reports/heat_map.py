"""Overlays SHAP values on an image: red where positive, blue where negative."""

from pathlib import Path

import numpy as np
from PIL import Image

from annctl.files import write_file_atomically
from annctl.reports.tables import JsonResult
from annctl.tasks.targets import get_target_results

_DEFAULT_HEIGHT = 320
_POSITIVE_RGB, _NEGATIVE_RGB = (255, 40, 0), (0, 90, 255)
_MAX_OPACITY = 0.6


def overlay_heat_map(
    pixels: np.ndarray, patch_effects: list[list[float]], output_height: int = _DEFAULT_HEIGHT
) -> np.ndarray:
    """Blends the patches' SHAP values into a grayscale copy of an image.

    Args:
        pixels: uint8 image of shape (height, width, channels).
        patch_effects: SHAP values of shape (patch rows, patch columns).
        output_height: Height of the result in pixels. The aspect ratio is preserved.

    Returns:
        A uint8 RGB image of shape (output_height, output width, 3).
    """
    height, width, channels = pixels.shape
    size = max(1, round(output_height * width / height)), output_height
    image = Image.fromarray(pixels if channels > 1 else pixels[..., 0]).convert("L")
    grayscale = np.asarray(image.resize(size, Image.Resampling.BILINEAR))[..., None]
    effects = np.array(patch_effects, np.float32)
    normalized_effects = Image.fromarray(effects / (np.abs(effects).max() or 1))
    heat = np.asarray(normalized_effects.resize(size, Image.Resampling.BILINEAR))[..., None]
    opacity = _MAX_OPACITY * np.abs(heat)
    return (
        grayscale * (1 - opacity) + np.where(heat > 0, _POSITIVE_RGB, _NEGATIVE_RGB) * opacity
    ).astype(np.uint8)


def write_heat_maps(path: Path, images: dict[str, np.ndarray], result: JsonResult) -> None:
    """Writes one PNG file with the heat maps of all targets and image columns side by side."""
    heat_maps = [
        overlay_heat_map(images[column], patch_effects)
        for explanation in get_target_results(result)
        for column, patch_effects in explanation["heat_maps"].items()
    ]
    with write_file_atomically(path) as temporary_path:
        Image.fromarray(np.concatenate(heat_maps, axis=1)).save(temporary_path, "PNG")
