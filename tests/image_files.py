"""Image files in every supported format and mode, generated from a seeded RNG."""

import io
import struct
import zlib

import numpy as np
from PIL import Image


def encode_test_image(image, image_format, **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def make_exif(orientation, endian=">", padding_length=0):
    block = Image.Exif()
    block.endian = endian
    if padding_length:
        block[0x010E] = "x" * padding_length
    if orientation:
        block[0x0112] = orientation
    return block.tobytes()


def make_png(samples, depth, color_type, **chunks):
    """Encodes `samples` as a PNG; Pillow cannot write most PNG bit depths."""
    height, width = samples.shape[:2]
    chunks = {
        "IHDR": struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, 0),
        **chunks,
        "IDAT": zlib.compress(b"".join(b"\0" + _pack_bits(row, depth) for row in samples)),
        "IEND": b"",
    }
    file = b"\x89PNG\r\n\x1a\n"
    for name, content in chunks.items():
        body = name.encode() + content
        file += struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))
    return file


def make_bmp(rng, size, bits, masks=(), header_size=40, top_down=False, compression=0):
    """Returns a BMP file with random pixels, and a random palette if `bits` is at most 8."""
    width, height = size
    content = rng.bytes((width * bits + 31) // 32 * 4 * height)
    fields = (header_size, width, -height if top_down else height, 1, bits)
    header = struct.pack("<IiiHHI20x", *fields, 3 if masks else compression)
    header = (header + struct.pack(f"<{len(masks)}I", *masks)).ljust(header_size, b"\0")
    header += rng.bytes(4 << bits) if bits <= 8 else b""
    start = 14 + len(header)
    return struct.pack("<2sI4xI", b"BM", start + len(content), start) + header + content


def make_image_variants(rng):
    """Returns file contents by description, for each variant that the SavedModel decodes."""
    size = tuple(rng.integers(17, 60, 2).tolist())
    coarse = rng.integers(0, 256, (4, 5, 4), np.uint8)
    bands = [Image.fromarray(coarse[..., band]) for band in range(4)]
    rgba = Image.merge("RGBA", [band.resize(size, Image.Resampling.BICUBIC) for band in bands])
    return {
        **_make_jpegs(rgba.convert("RGB")),
        **_make_pngs(rng, rgba),
        **_make_webps(rgba),
        **_make_gifs(rng, rgba.convert("RGB")),
        **_make_bmps(rng, rgba),
        **_make_oriented_images(rng, rgba.convert("RGB")),
    }


def _pack_bits(row, depth):
    bits = (row.reshape(-1, 1) >> np.arange(depth)[::-1]) & 1
    return np.packbits(bits).tobytes()


def _make_jpegs(rgb):
    files = {
        f"JPEG {mode}": encode_test_image(rgb.convert(mode), "JPEG")
        for mode in ("RGB", "L", "CMYK")
    }
    files["JPEG progressive"] = encode_test_image(rgb, "JPEG", progressive=True)
    files["JPEG without YCbCr"] = encode_test_image(rgb, "JPEG", keep_rgb=True)
    files["JPEG large"] = encode_test_image(
        rgb.resize((rgb.width * 9 + 1, rgb.height * 9 + 3)), "JPEG"
    )
    files["MPO"] = encode_test_image(rgb, "MPO", save_all=True, append_images=[rgb.rotate(180)])
    return files


def _make_pngs(rng, rgba):
    files = {
        "APNG": encode_test_image(rgba, "PNG", save_all=True, append_images=[rgba.rotate(180)])
    }
    channels = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
    depths = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
    for color_type in channels:
        for depth in depths[color_type]:
            samples = rng.integers(0, 1 << depth, (rgba.height, rgba.width, channels[color_type]))
            samples[:5] = samples[0, 0]
            chunks = {"PLTE": rng.bytes(3 << depth)} if color_type == 3 else {}
            files[f"PNG type {color_type}, {depth} bits"] = make_png(
                samples, depth, color_type, **chunks
            )
            if color_type == 3:
                chunks["tRNS"] = rng.integers(0, 200, 1 << depth, np.uint8).tobytes()
            elif color_type < 3:
                chunks["tRNS"] = samples[0, 0].astype(">u2").tobytes()
            files[f"PNG type {color_type}, {depth} bits, tRNS"] = make_png(
                samples, depth, color_type, **chunks
            )
    return files


def _make_webps(rgba):
    files = {}
    for image in (rgba, rgba.convert("RGB")):
        frames = {"save_all": True, "append_images": [image.rotate(180)]}
        files[f"WebP {image.mode}"] = encode_test_image(image, "WEBP")
        files[f"WebP {image.mode} lossless"] = encode_test_image(image, "WEBP", lossless=True)
        files[f"WebP {image.mode} animated"] = encode_test_image(image, "WEBP", **frames)
    return files


def _make_gifs(rng, rgb):
    files = {f"GIF {mode}": encode_test_image(rgb.convert(mode), "GIF") for mode in ("1", "L")}
    indexed = rgb.quantize(int(rng.integers(2, 257)))
    index = indexed.getpixel((0, 0))
    variants = {
        "plain": {"interlace": False},
        "interlaced": {"interlace": True},
        "own palette": {"include_color_table": True},
        "commented": {"comment": b"!\xf9\x04\x01\0\0\x01\0," * 40, "loop": 0},
        "animated": {"save_all": True, "append_images": [rgb.rotate(180).quantize(9)]},
    }
    for name, options in variants.items():
        files[f"GIF {name}"] = encode_test_image(indexed, "GIF", **options)
        files[f"GIF {name}, transparent"] = encode_test_image(
            indexed, "GIF", transparency=index, **options
        )
    for name in ("GIF plain", "GIF plain, transparent"):
        screen = struct.pack("<HH", rgb.width + 5, rgb.height + 3)
        file = files[name][:6] + screen + files[name][10:]
        size = struct.pack("<HH", *rgb.size)
        files[f"{name}, inset"] = file.replace(b",\0\0\0\0" + size, b",\3\0\1\0" + size)
    return files


def _make_bmps(rng, rgba):
    modes = ("1", "L", "RGB", "RGBA")
    files = {f"BMP {mode}": encode_test_image(rgba.convert(mode), "BMP") for mode in modes}
    files["BMP P"] = encode_test_image(rgba.convert("RGB").convert("P"), "BMP")
    two_color_image = Image.fromarray(rng.integers(0, 2, rgba.size, np.uint8))
    two_color_image.putpalette([0, 0, 0, 255, 255, 255])
    files["BMP 8 bits, black and white"] = encode_test_image(two_color_image, "BMP")
    for bits in (1, 4, 8, 16, 24, 32):
        files[f"BMP {bits} bits"] = make_bmp(rng, rgba.size, bits)
        files[f"BMP {bits} bits, v5"] = make_bmp(rng, rgba.size, bits, (), 124, top_down=True)
    files["BMP 565"] = make_bmp(rng, rgba.size, 16, (0xF800, 0x7E0, 0x1F))
    files["BMP BGRX"] = make_bmp(rng, rgba.size, 32, (0xFF0000, 0xFF00, 0xFF))
    files["BMP BGRA"] = make_bmp(rng, rgba.size, 32, (0xFF0000, 0xFF00, 0xFF, 0xFF000000), 124)
    files["BMP ABGR"] = make_bmp(rng, rgba.size, 32, (0xFF000000, 0xFF0000, 0xFF00, 0xFF), 56)
    return files


def _make_oriented_images(rng, rgb):
    files = {}
    for image_format in ("JPEG", "PNG", "WEBP"):
        for orientation in range(10):
            exif_block = make_exif(orientation, rng.choice(["<", ">"]), padding_length=5000)
            files[f"{image_format} turned {orientation}"] = encode_test_image(
                rgb, image_format, exif=exif_block
            )
        files[f"{image_format} with cut EXIF"] = encode_test_image(
            rgb, image_format, exif=make_exif(6)[:12]
        )
        files[f"{image_format} with EXIF cut later"] = encode_test_image(
            rgb, image_format, exif=make_exif(6)[:20]
        )
    rotated_file = encode_test_image(rgb, "JPEG", exif=make_exif(6))
    comment = b"\xff\xfe" + struct.pack(">H", 9002) + b"x" * 9000
    files["JPEG with late EXIF"] = rotated_file[:2] + comment + rotated_file[2:]
    thumbnail_exif = make_exif(0, padding_length=9) + make_exif(6)[14:]
    files["JPEG with a turned thumbnail"] = encode_test_image(rgb, "JPEG", exif=thumbnail_exif)
    xmp = b'<rdf:Description tiff:Orientation="8"/>'
    files["JPEG turned by XMP"] = encode_test_image(
        rgb, "JPEG", exif=make_exif(0, padding_length=9), xmp=xmp
    )
    return files
