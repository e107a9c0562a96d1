"""An image's scale follows from its file's depth. Pillow cannot write most of these files."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import interp
from tests.helpers import assert_close, f32

DEEP = np.random.default_rng(0).integers(0, 65536, (3, 4, 4)).astype(np.uint16)
UNIT = DEEP / 65535
PHOTOMETRIC, ORIENTATION, PLANAR, EXTRA_SAMPLES = 262, 274, 284, 338


def tiff(samples, more=(), *, order="<", packed=False, bits=None, data=None):
    height, width, count = samples.shape
    data = data or samples.astype(samples.dtype.newbyteorder(order)).tobytes()
    data = zlib.compress(data) if packed else data
    tags = {256: width, 257: height, 258: bits or 8 * samples.itemsize, 259: 8 if packed else 1}
    tags |= {PHOTOMETRIC: 2 if count > 2 else 1, 273: 8, 277: count, 279: len(data)}
    tags |= {339: "uif".index(samples.dtype.kind) + 1, **dict(more)}
    entries = (struct.pack(f"{order}HHIHH", tag, 3, 1, tags[tag], 0) for tag in sorted(tags))
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return head + data + struct.pack(f"{order}H", len(tags)) + b"".join(entries) + bytes(4)


def png(rows, width, bits, colour, clear=None):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    bodies = [b"IHDR" + struct.pack(">IIBB3x", width, len(rows), bits, colour)]
    bodies += [] if clear is None else [b"tRNS" + np.asarray(clear, ">u2").tobytes()]
    bodies += [b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, bodies))


def deep_png(count, **options):
    rows = [row.astype(">u2").tobytes() for row in DEEP[..., :count]]
    return png(rows, DEEP.shape[1], 16, {1: 0, 2: 4, 3: 2, 4: 6}[count], **options)


def assert_read(read, content, expected):
    actual = read(f"float[h,w,{expected.shape[2]}]", "a.tif", content)
    assert_close(actual, f32(expected), rtol=0, atol=1e-6)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("samples", [DEEP[..., :1], DEEP[..., :3], DEEP, f32(UNIT[..., :1])])
def test_a_tiff_keeps_every_bit_and_is_upright(read, samples, order, packed):
    content = tiff(samples, {ORIENTATION: 6}, order=order, packed=packed)
    assert_read(read, content, np.rot90(UNIT[..., : samples.shape[2]], -1))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (deep_png(3), UNIT[..., :3]),
        (deep_png(4), UNIT),
        (deep_png(2), UNIT[..., [0, 0, 0, 1]]),
        (deep_png(4), 1 - UNIT[..., 3:] * (1 - UNIT[..., :3])),
        (deep_png(3), UNIT[..., :3] @ [[0.299], [0.587], [0.114]]),
        (deep_png(1, clear=DEEP[0, 0, 0]), np.where(DEEP[0, 0, 0] == DEEP, 1, UNIT)[..., :1]),
        (png([bytes([0b00_01_10_11])], 4, 2, 0, clear=1), f32([[[0], [1], [2 / 3], [1]]])),
        (b"P6 4 3 65535\n" + DEEP[..., :3].astype(">u2").tobytes(), UNIT[..., :3]),
        (b"P3 1 1 1285\n1 2 1285", f32([[[1, 2, 1285]]]) / 1285),
        (tiff(DEEP[:1, :2, :1], bits=12, data=b"\xff\xf0\x01"), f32([[[1], [1 / 4095]]])),
        (tiff(DEEP[..., :1], {PHOTOMETRIC: 0}), 1 - UNIT[..., :1]),
        (tiff(DEEP, {PHOTOMETRIC: 5}), (1 - UNIT[..., :3]) * (1 - UNIT[..., 3:])),
        (tiff(np.uint16([[[0, 1, 2, 4]]]), {EXTRA_SAMPLES: 1}), f32([[[0, 0.25, 0.5, 4 / 65535]]])),
        (tiff(DEEP, {EXTRA_SAMPLES: 0}), UNIT[..., :3]),
    ],
    ids=lambda _: "",
)
def test_the_scale_is_the_files(read, content, expected):
    assert_read(read, content, expected)


def test_deep_colour_is_resized_as_eight_bits_are(read):
    shallow = (DEEP[..., :3] >> 8).astype(np.uint8)
    deep, expected = (
        read("float[5,5,3]", "a.tif", tiff(x), resize=6)
        for x in (shallow * np.uint16(257), shallow)
    )
    assert_close(deep, expected, atol=1 / 255)


def imagej_stack():
    file = io.BytesIO()
    Image.new("L", (2, 2)).save(file, "TIFF", description="ImageJ=1.54\nimages=12\nslices=12")
    return file.getvalue() + bytes(44)


def stack():
    file, page = io.BytesIO(), Image.new("L", (2, 2))
    page.save(file, "TIFF", save_all=True, append_images=[page])
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tiff(np.int32([[[0], [300_000]]])), "signed 32-bit integers"),
        (tiff(np.uint32([[[0], [300_000]]])), "unsigned 32-bit integers"),
        (tiff(np.int16([[[-1000], [3000]]])), "signed 16-bit integers"),
        (tiff(np.int8([[[-1], [1]]])), "signed 8-bit integers"),
        (tiff(f32([[[0], [255]]])), "floats from 0 to 255"),
        (tiff(f32([[[0], [np.nan]]])), "floats from nan"),
        (tiff(f32(UNIT[..., :3])), "a TIFF of other samples"),
        (tiff(DEEP[..., :3], {PLANAR: 2}), "separate planes"),
        (tiff(DEEP, {EXTRA_SAMPLES: 0}), "neither a colour nor alpha"),
        (stack(), "several pages"),
        (imagej_stack(), "several pages"),
    ],
    ids=lambda _: "",
)
def test_a_file_without_a_scale_is_refused(read, content, message):
    with pytest.raises(interp.InputError, match=rf"a\.tif: .*{message}"):
        read("float[h,w,4]", "a.tif", content)
