"""Writes small pictures in every format, and records what Pillow and transformers' image processors make of them.

    pip install torch torchvision transformers pillow
    python tests/reference/record_pictures.py
"""

import hashlib
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import PIL
import transformers as hf
from PIL import Image, ImageCms, ImageOps
from transformers.image_transforms import convert_to_rgb

FOLDER = Path(__file__).parent.parent / "fixtures" / "pictures"
ORIENTATION = 0x0112
SHAPES = [(1, 1), (32, 32), (33, 31), (96, 96), (97, 33), (7, 5), (3, 400), (400, 3), (1, 999), (301, 199), (120, 641), (64, 200), (49, 147)]
GRID_SHAPES = [(1, 1), (640, 480), (1170, 2532), (1080, 20000), (4032, 3024), (8160, 6144), (2048, 513), (2049, 512), (1025, 4096), (9999, 1)]


def pattern(width, height, channels=3):
    """tests/unit/pictures.test.ts draws the same."""
    y, x, channel = np.indices((height, width, channels))
    return ((7 * x * x + 13 * y * (channel + 1) + 3 * x * y + 50 * channel) % 256).astype(np.uint8)


def digest(pixels):
    return hashlib.sha256(np.ascontiguousarray(pixels, np.uint8).tobytes()).hexdigest()[:16]


def write_16_bit_png(path, values):
    """Pillow cannot write one in colour."""
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b""))


def odd_profile():
    """sRGB's with red and green exchanged, so that applying it would show."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"____").replace(b"gXYZ", b"rXYZ").replace(b"____", b"gXYZ")


def write_files():
    rgb, four = Image.fromarray(pattern(23, 14)), pattern(23, 14, 4)
    rgba, cmyk = Image.fromarray(four), Image.frombytes("CMYK", rgb.size, four.tobytes())
    frames = dict(save_all=True, append_images=[rgb.rotate(180)])

    def turned(orientation):
        exif = Image.Exif()
        exif[ORIENTATION] = orientation
        return dict(exif=exif)

    files = {
        "plain.jpg": (rgb, {}), "progressive.jpg": (rgb, dict(progressive=True, subsampling=0)), "grey.jpg": (rgb.convert("L"), {}),
        "cmyk.jpg": (cmyk, {}), "cmyk-turned.jpg": (cmyk, turned(6)), "profile.jpg": (rgb, dict(icc_profile=odd_profile())),
        "two-pictures.jpg": (rgb, dict(frames, format="MPO")),
        **{f"turned-{orientation}.jpg": (rgb, turned(orientation)) for orientation in range(2, 9)},
        "alpha.png": (rgba, {}), "grey.png": (rgb.convert("L"), {}), "grey-alpha.png": (rgba.convert("LA"), {}),
        "one-bit.png": (rgb.convert("1"), {}), "palette.png": (rgb.quantize(16), {}), "palette-alpha.png": (rgba.quantize(16), {}),
        "colour-key.png": (rgb, dict(transparency=rgb.getpixel((0, 0)))), "turned.png": (rgb, turned(8)), "animated.png": (rgb, frames),
        "profile.png": (rgb, dict(icc_profile=odd_profile())), "one-pixel.png": (rgb.crop((3, 3, 4, 4)), {}),
        "lossy.webp": (rgb, {}), "alpha.webp": (rgba, dict(lossless=True)), "animated.webp": (rgb, frames), "turned.webp": (rgb, turned(6)),
        "animated.gif": (rgb, frames), "transparent.gif": (rgb.quantize(16), dict(transparency=3)),
    }
    for name, (image, options) in files.items():
        image.save(FOLDER / name, **options)
    deep = four.astype(np.uint16) * 256 + four[::-1]
    for name, channels in {"16-bit.png": 3, "16-bit-alpha.png": 4, "16-bit-grey.png": 1}.items():
        write_16_bit_png(FOLDER / name, deep[..., :channels])


def decoded(path):
    image = Image.open(path)
    # Pillow clips 16-bit grey at 255, which leaves almost every picture white.
    if image.mode == "I;16":
        image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
    pixels = convert_to_rgb(ImageOps.exif_transpose(image), return_numpy=True)
    return dict(file=path.name, width=pixels.shape[1], height=pixels.shape[0], digest=digest(pixels))


def tiled():
    def idefics3(edge, splits):
        processor = hf.Idefics3ImageProcessorPil(size=dict(longest_edge=edge), max_image_size=dict(longest_edge=32), do_image_splitting=splits)
        return dict(fit=dict(kind="tiles", longestEdge=edge, splits=splits), filter="lanczos"), processor

    processors = [
        idefics3(96, True), idefics3(75, True), idefics3(32, True), idefics3(96, False),
        (dict(fit=dict(kind="stretch"), filter="bilinear"), hf.Gemma3ImageProcessorPil(size=dict(height=32, width=32))),
        (dict(fit=dict(kind="crop", shortestEdge=37), filter="bicubic"), hf.CLIPImageProcessorPil(size=dict(shortest_edge=37), crop_size=32)),
    ]
    for preparation, processor in processors:
        def tiles(shape):
            values = processor([Image.fromarray(pattern(*shape))], do_rescale=False, do_normalize=False)["pixel_values"]
            return np.moveaxis(np.array(values), -3, -1)

        yield dict(preparation=dict(preparation, side=32), digests=[digest(tiles(shape)) for shape in SHAPES])


def grids():
    for edge, side in [(2048, 512), (1456, 364), (5000, 512)]:
        processor = hf.Idefics3ImageProcessorPil(size=dict(longest_edge=edge), max_image_size=dict(longest_edge=side))
        found = [processor.get_number_of_image_patches(height, width, {})[1:] for width, height in GRID_SHAPES]
        yield dict(longestEdge=edge, side=side, grids=found)


FOLDER.mkdir(exist_ok=True)
write_files()
reference = dict(
    pillow=PIL.__version__, transformers=hf.__version__, shapes=SHAPES, tiled=list(tiled()), gridShapes=GRID_SHAPES, grids=list(grids()),
    files=[decoded(path) for path in sorted(FOLDER.iterdir()) if path.suffix != ".json"],
)
(FOLDER / "reference.json").write_text(json.dumps(reference) + "\n")
