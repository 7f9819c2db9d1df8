"""Image decoding, and directories of images as data sources."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from image_files import encode_test_image, make_exif, make_png
from PIL import Image

from annctl.data.images.decoding import decode_images
from annctl.data.images.spec import ImageSpec
from annctl.data.parsing.columns import ColumnFormat, parse_column
from annctl.data.readers.sources import read_table
from annctl.data.table import ReadOptions
from annctl.errors import UserError
from annctl.reason_codes import format_row_counts

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")
GRAYSCALE_SPEC = ImageSpec(16, 16, 1, "stretch")
GRADIENT = np.arange(256, dtype=np.uint8).reshape(16, 16)
IMAGE = Image.fromarray(GRADIENT).convert("RGB")


def decode_gray_levels(*files):
    pixels, failures = decode_images(files, GRAYSCALE_SPEC)
    assert not failures
    return pixels[..., 0].astype(int)


def write_files(files):
    for name, content in files.items():
        path = Path("photos", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def read_image_directory(**options):
    return read_table(["photos"], ReadOptions(**options))


def test_image_paths_are_relative_to_each_source():
    write_files({f"{batch}/cat/1.png": b"" for batch in ("may", "june")})
    for batch in ("may", "june"):
        Path("photos", batch, "labels.csv").write_text("image,label\ncat/1.png,cat\n")
    for sources in (["photos/june", "photos/may"], ["photos/*/labels.csv"]):
        table = read_table(
            sources, ReadOptions(expected_columns=["label"], is_inference=True)
        ).take(np.array([1, 0]))
        paths = parse_column(table, "image", ColumnFormat("image")).values
        assert list(paths) == ["photos/may/cat/1.png", "photos/june/cat/1.png"]


def test_camera_and_browser_formats_are_decoded():
    formats_by_suffix = {
        "jfif": "JPEG",
        "jpe": "JPEG",
        "mpo": "MPO",
        "HEIC": "HEIF",
        "heif": "HEIF",
    }
    formats_by_suffix |= {"hif": "HEIF", "avif": "AVIF"}
    write_files(
        {
            f"{suffix}/a.{suffix}": encode_test_image(IMAGE, image_format, quality=95)
            for suffix, image_format in formats_by_suffix.items()
        }
    )
    table = read_image_directory()
    assert table.columns["label"].to_pylist() == sorted(formats_by_suffix)
    assert format_row_counts(table.excluded_row_counts) == {}
    paths = [f"photos/{name}" for name in table.columns["image"].to_pylist()]
    assert np.abs(decode_gray_levels(*paths) - GRADIENT).max() <= 8


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
def test_exif_orientation_is_applied(image_format):
    [pixels] = decode_gray_levels(encode_test_image(IMAGE, image_format, exif=make_exif(6)))
    assert np.abs(pixels - np.rot90(GRADIENT, -1)).mean() < 4


@pytest.mark.parametrize(
    ("dtype", "white_level"),
    [("float32", 1), ("float32", 255), ("float32", 65535), ("int32", 255), ("int32", 65535)],
)
def test_tiff_brightness_is_independent_of_the_other_images_in_the_batch(dtype, white_level):
    light, dark = (
        encode_test_image(Image.fromarray((gradient * (white_level / 255)).astype(dtype)), "TIFF")
        for gradient in (GRADIENT, GRADIENT // 4)
    )
    np.testing.assert_array_equal(decode_gray_levels(light, dark), [GRADIENT, GRADIENT // 4])
    np.testing.assert_array_equal(decode_gray_levels(dark), [GRADIENT // 4])


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("float32", -1, 1), ("float32", 0, 1e-5), ("int32", 0, 1020), ("int32", 0, 2**31 - 1)],
)
def test_tiff_with_a_nonstandard_range_is_min_max_scaled(dtype, low, high):
    values = np.linspace(low, high, 256).reshape(16, 16).astype(dtype)
    assert (
        np.abs(
            decode_gray_levels(encode_test_image(Image.fromarray(values), "TIFF")) - GRADIENT
        ).max()
        <= 1
    )


def test_non_finite_tiff_values_do_not_affect_other_pixels():
    values = (GRADIENT / 255).astype(np.float32)
    values[0, 0], values[-1, -1] = np.nan, np.inf
    np.testing.assert_array_equal(
        decode_gray_levels(encode_test_image(Image.fromarray(values), "TIFF")), [GRADIENT]
    )


@pytest.mark.parametrize("depth", [2, 4, 8, 16])
def test_transparent_gray_level_of_a_png_is_decoded_as_white(depth):
    file = make_png(np.ones((16, 16, 1), int), depth, 0, tRNS=b"\0\1")
    assert (decode_gray_levels(file) == 255).all()


def test_truncated_exif_is_ignored():
    files = [encode_test_image(IMAGE, "PNG", exif=make_exif(6)[:length]) for length in range(7, 22)]
    assert (decode_gray_levels(*files) == GRADIENT).all()


@pytest.mark.parametrize(
    "image_format", ["JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "HEIF", "AVIF"]
)
def test_corrupt_file_does_not_fail_the_batch(image_format):
    rng = np.random.default_rng(0)
    valid_file = encode_test_image(IMAGE, image_format, exif=make_exif(3))
    truncated_files = [valid_file[:length] for length in range(0, len(valid_file), 7)]
    bit_flipped_files = []
    for offset in rng.integers(0, min(len(valid_file), 400), 60):
        corrupt_file = bytearray(valid_file)
        corrupt_file[offset] ^= 1 << rng.integers(0, 4)
        bit_flipped_files.append(bytes(corrupt_file))
    pixels, failures = decode_images(
        [*truncated_files, *bit_flipped_files, valid_file], GRAYSCALE_SPEC
    )
    assert len(failures) > len(truncated_files) // 2
    assert all(failures.values())
    np.testing.assert_array_equal(pixels[-1:, ..., 0], decode_gray_levels(valid_file))


def test_every_file_in_a_directory_is_a_row_or_is_counted_as_excluded():
    image_bytes = encode_test_image(IMAGE, "PNG")
    write_files({"cat/1.png": image_bytes, "dog/1.png": image_bytes, "dog/broken.png": b""})
    write_files({"cat/1.txt": b"", "cat/2.txt": b"", "dog/2.CR2": b""})
    write_files({"cat/._1.png": b"", "__MACOSX/cat/1.png": b"", ".cache/1.png": image_bytes})
    Path("photos/cat/again").symlink_to("..")
    table = read_image_directory()
    assert table.columns["image"].to_pylist() == ["cat/1.png", "dog/1.png", "dog/broken.png"]
    assert format_row_counts(table.excluded_row_counts) == {
        "files that are not read as photos (.txt, .cr2)": 3,
        "hidden files": 3,
    }


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject non-UTF-8 file names")
def test_non_utf8_file_name_is_excluded_and_counted():
    write_files(
        dict.fromkeys(["a.png", os.fsdecode(b"caf\xe9.png")], encode_test_image(IMAGE, "PNG"))
    )
    table = read_image_directory(is_inference=True)
    assert len(table) == 1
    assert format_row_counts(table.excluded_row_counts) == {"photos whose names are not UTF-8": 1}


@pytest.mark.parametrize("suffix", [".cr2", ".jpg"])
def test_class_without_a_readable_image_is_rejected_for_training(suffix):
    image_bytes = encode_test_image(IMAGE, "PNG")
    write_files(
        {
            "cat/1.png": image_bytes,
            "dog/1.png": image_bytes,
            f"fox/1{suffix}": b"?",
            f"fox/2{suffix}": b"?",
        }
    )
    with pytest.raises(UserError, match=rf"photos/fox would be a class.* files \(\{suffix}\)"):
        read_image_directory()
    inference_table = read_image_directory(is_inference=True)
    assert len(inference_table) + inference_table.excluded_row_counts.total() == 4


def test_empty_class_directory_is_reported(caplog):
    write_files({"cat/1.png": encode_test_image(IMAGE, "PNG"), "fox/.DS_Store": b""})
    read_image_directory()
    assert "are empty, so they are not classes: 'fox'" in caplog.text
