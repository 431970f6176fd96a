"""Pictures and labels in `xnnctl infer`."""

import ctypes
import ctypes.util
import json
import struct
import unittest
import zlib

import numpy as np
from numpy.testing import assert_allclose
from support.daemon import BUILD, run
from support.examples import DIGITS, code_blocks, digits_daemon, run_shell_blocks
from support.onnx_writer import identity, properties
from support.tflite_writer import described

RGB = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
OPEN, SQUARE = ("float32", [1, "h", "w", 3]), ("float32", [1, 4, 4, 3])
MODELS = {
    "open": (OPEN, {"image": {"scale": 1}}),
    "unset": (OPEN, {}),
    "unscaled": (OPEN, {"image": {"channels": "gray"}}),
    "prepared": (OPEN, {"image": {"scale": 1}, "shapes": [{"x0": [1, 2, 3, 3]}]}),
    "planes": (("float32", ["n", 3, 4, 6]), {"image": {"mean": [1, 2, 3], "scale": [0.5, 2, 4], "channels": "bgr"}}),
    "gray": (("float32", [4, 6]), {"image": {"scale": 1}}),
    "uint8": (("uint8", [4, 6, 3]), {}),
    "int8": (("int8", [1, 4, 6, 3]), {"image": {"resize": "crop"}}),
    "stretch": (("float32", [1, 1, 2, 3]), {"image": {"scale": 1}}),
    "crop": (SQUARE, {"image": {"scale": 1, "resize": "crop"}}),
    "pad": (("float32", [1, 8, 6, 3]), {"image": {"scale": 1, "resize": "pad"}}),
    "scores": (("float32", ["n", 3]), {"labels": "windows.txt"}),
    "unlabelled": (SQUARE, {"labels": "empty.txt"}),
    "four": (("float32", [1, 4]), {"labels": "windows.txt"}),
}

SHAPE, MEAN, STD = [1, 4, 6, 3], [120, 110, 100], [50, 60, 70]
DESCRIBED = {
    "tflite": described("float32", SHAPE, MEAN, STD),
    "tflite int8": described("int8", SHAPE, [0], [255], quantisation=(1 / 85, -100)),
    "tflite uint8": described("uint8", SHAPE, [127.5], [127.5], quantisation=(1 / 128, 128)),
    "tflite silent": described("float32", SHAPE),
    "0 to 1": described("int8", SHAPE, quantisation=(1 / 255, -128)),
    "ImageNet": described("int8", SHAPE, quantisation=(0.0187, -14)),
    "onnx": identity(OPEN)
    + properties({"Image.NominalPixelRange": "Normalized_1_1", "image.bitmappixelformat": "Bgr8"}),
}


def exif(orientation, order):
    table = struct.pack(f"{order}HIH HHIHH HHIHH I", 42, 8, 2, 0x100, 3, 1, 7, 0, 0x112, 3, 1, orientation, 0, 0)
    return (b"MM" if order == ">" else b"II") + table


def png(pixels, tiff=None):
    height, width, channels = pixels.shape
    header = struct.pack(">II5B", width, height, 8 * pixels.itemsize, (0, 4, 2, 6)[channels - 1], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    chunks = [b"IHDR" + header, *([b"eXIf" + tiff] if tiff else []), b"IDAT" + rows, b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def bmp(pixels):
    rows = b"".join(row.tobytes() + bytes(-row.size % 4) for row in pixels[::-1, :, ::-1])
    return struct.pack("<2sI4xI IiiHH24x", b"BM", 54 + len(rows), 54, 40, *pixels.shape[1::-1], 1, 24) + rows


def webp(rgba, *chunks):
    """Lossless, with further chunks after the pixels."""
    library, out = ctypes.CDLL(ctypes.util.find_library("webp")), ctypes.c_void_p()
    height, width, _ = rgba.shape
    size = library.WebPEncodeLosslessRGBA(rgba.tobytes(), width, height, 4 * width, ctypes.byref(out))
    body = ctypes.string_at(out, size)[12:]
    if chunks:
        body = b"VP8X\n\0\0\0\x18\0\0\0" + b"".join((n - 1).to_bytes(3, "little") for n in (width, height)) + body
        body += b"".join(chunk[:4] + struct.pack("<I", len(chunk) - 4) + chunk[4:] for chunk in chunks)
    return b"RIFF" + struct.pack("<I", 4 + len(body)) + b"WEBP" + body


def jpeg(blocks, tiff):
    """A grey picture whose blocks of 8 by 8 pixels are each of one value, so that it is coded without loss."""
    bits = ""
    for step in np.diff(blocks.ravel().astype(int), prepend=128).tolist():
        size = abs(step).bit_length()
        bits += f"{size:04b}" + (f"{step if step > 0 else step + 2**size - 1:0{size}b}" if size else "") + "0"
    bits += "1" * (-len(bits) % 8)
    segments = [
        (0xE1, b"http://ns.adobe.com/xap/1.0/\0"),
        (0xE1, b"Exif\0\0" + tiff),
        (0xDB, bytes([0] + [8] * 64)),
        (0xC0, struct.pack(">BHH4B", 8, *(8 * n for n in blocks.shape), 1, 1, 0x11, 0)),
        (0xC4, bytes([0, 0, 0, 0, 12, *[0] * 12, *range(12)])),
        (0xC4, bytes([0x10, 1, *[0] * 15, 0])),
        (0xDA, bytes([1, 1, 0, 0, 63, 0])),
    ]
    head = b"".join(struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data for marker, data in segments)
    return b"\xff\xd8" + head + int(bits, 2).to_bytes(len(bits) // 8, "big").replace(b"\xff", b"\xff\0") + b"\xff\xd9"


@unittest.skipUnless("#define HAVE_STB" in (BUILD / "config.h").read_text(), "built without stb")
class Pictures(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        files = {name: identity(kind) for name, (kind, _) in MODELS.items()}
        files["empty.txt"] = b"\r\n"
        files["windows.txt"] = "tabby cat \t\r\ncafé\rdog\n \r\n\r\n".encode("utf-8-sig")
        models = {name: {"path": name, **settings} for name, (_, settings) in MODELS.items()}
        models |= {name: {"path": name} for name in DESCRIBED}
        models["overridden"] = {"path": "tflite", "image": {"scale": 2}}
        models["cropped"] = {"path": "tflite", "image": {"resize": "crop"}}
        files |= DESCRIBED
        cls.daemon = cls.enterClassContext(digits_daemon(models, files))

    def check(self, model, data, want):
        self.daemon.ctl("infer", model, self.daemon.write("picture", data), "--out", self.daemon.dir)
        got = np.load(self.daemon.dir / "0.npy")
        assert_allclose(got[0] if got.ndim == 4 else got, want, atol=1e-3)

    def test_formats_depths_grey_and_alpha_are_decoded(self):
        self.check("open", png(RGB), RGB)
        self.check("open", bmp(RGB), RGB)
        self.check("open", png((RGB.astype(int) * 257).astype(">u2")), RGB)
        self.check("open", png(RGB[..., :1]), RGB[..., :1].repeat(3, 2))
        self.check("open", png(np.uint8([[[9, 8, 7, 255], [9, 8, 7, 0]]])), [[[9, 8, 7], [255] * 3]])
        self.check("open", png(np.uint8([[[0, 51]]])), [[[204] * 3]])

    def test_webp_is_decoded_and_turned_upright(self):
        rgba = np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)])
        self.check("open", webp(rgba), RGB)
        self.check("open", webp(np.uint8([[[0, 0, 0, 51]]])), [[[204] * 3]])
        for name in b"", b"Exif\0\0":
            self.check("open", webp(rgba, b"EXIF" + name + exif(6, "<")), np.rot90(RGB, -1))
        for data, cause in (webp(rgba)[:-30], "cut short"), (webp(rgba, b"ANIM" + bytes(6)), "several pictures"):
            self.assertIn(cause, self.daemon.refusal("infer", "open", self.daemon.write("picture", data)))

    def test_a_second_picture_is_refused_unless_it_is_part_of_the_first(self):
        blocks = RGB[..., 0]
        frame = jpeg(blocks, exif(1, ">"))
        for data in frame * 3, frame + b"\0\r\n" + frame, png(RGB) * 2, bmp(RGB) * 2, webp(RGB[..., [0, 1, 2, 2]]) * 2:
            with open(self.daemon.write("picture", data), "rb") as file:
                self.assertIn("several pictures", self.daemon.refusal("infer", "open", "-", stdin=file))
        with_preview = frame[:2] + b"\xff\xe2\0\6MPF\0" + frame[2:] + frame
        for data in with_preview, jpeg(blocks, exif(1, ">") + frame), frame + b"a maker's trailer":
            self.check("open", data, blocks.repeat(8, 0).repeat(8, 1)[..., None].repeat(3, 2))

    def test_a_models_file_gives_the_normalisation_that_the_config_does_not(self):
        for model in "tflite", "cropped":
            self.check(model, png(RGB), (RGB - np.float32(MEAN)) / STD)
        self.check("overridden", png(RGB), 2.0 * RGB)
        self.check("tflite int8", png(RGB), np.round(RGB / 3) - 100)
        self.check("tflite uint8", png(RGB), RGB)
        self.check("onnx", png(RGB), RGB[..., ::-1] / 127.5 - 1)

    def test_all_eight_orientations_come_out_upright(self):
        blocks = RGB[:2, :3, 0]
        for orientation in range(1, 9):

            def upright(a, n=orientation):
                turned = np.rot90(a, {3: 2, 4: 2, 5: -1, 6: -1, 7: 1, 8: 1}.get(n, 0))
                return turned[:, ::-1] if n in (2, 4, 5, 7) else turned

            with self.subTest(orientation):
                self.check("open", png(RGB, exif(orientation, "<")), upright(RGB))
                pixels = blocks.repeat(8, 0).repeat(8, 1)[..., None].repeat(3, 2)
                self.check("open", jpeg(blocks, exif(orientation, ">")), upright(pixels))
        self.check("open", png(RGB, exif(6, "<")[:20]), RGB)

    def test_layout_channels_and_type_are_the_models(self):
        self.check("planes", png(RGB), np.moveaxis((RGB[..., ::-1] - [1, 2, 3]) * [0.5, 2, 4], 2, 0))
        self.check("gray", png(RGB), RGB @ [0.299, 0.587, 0.114])
        self.check("uint8", png(RGB), RGB)
        self.check("int8", png(RGB), RGB.astype(int) - 128)
        self.check("0 to 1", png(RGB), RGB.astype(int) - 128)

    def test_pictures_are_stretched_cropped_or_padded(self):
        # Halving weighs four pixels 1 : 3 : 3 : 1, and the outermost of them is missing.
        self.check("stretch", png(np.uint8([[[0], [70], [140], [210]]])), [[[50] * 3, [160] * 3]])
        self.check("stretch", png(np.uint8([[[33]]])), [[[33] * 3] * 2])
        self.check("crop", png(RGB), RGB[:, 1:5])
        self.check("pad", png(RGB), np.pad(RGB, ((2, 2), (0, 0), (0, 0))))
        self.check("prepared", png(np.full((9, 7, 1), 5, np.uint8)), np.full((2, 3, 3), 5))

    def test_doubtful_and_broken_pictures_are_reported(self):
        path = self.daemon.write("picture", png(RGB))
        for model in "unset", "unscaled", "tflite silent", "ImageNet":
            self.assertIn('no "image" settings', self.daemon.refusal("infer", model, path))
        self.assertIn("not that of a picture", self.daemon.refusal("infer", "four", path))
        self.assertIn("damaged", self.daemon.refusal("infer", "open", self.daemon.write("picture", png(RGB)[:60])))
        for whole in png(RGB), bmp(RGB), bmp(RGB.repeat(9, 0)), jpeg(RGB[..., 0], exif(1, ">")):
            cut = self.daemon.write("picture", whole[:-9])
            self.assertIn("cut short", self.daemon.refusal("infer", "open", cut))
        huge = bmp(RGB).replace(struct.pack("<ii", 6, 4), struct.pack("<ii", 20000, -20000), 1)
        self.assertIn("megapixels", self.daemon.refusal("infer", "open", self.daemon.write("picture", huge)))

    def test_top_ranks_each_row_with_its_labels(self):
        path = self.daemon.write("scores.json", b"[[0.25, 0.75, NaN], [3, 1, 3]]")
        top = self.daemon.json("infer", "scores", path, "--top", 2)["top"]
        want = [(0, "café", 0.75), (0, "tabby cat", 0.25), (1, "tabby cat", 3), (1, "dog", 3)]
        self.assertEqual([(entry["row"], entry["label"], entry["score"]) for entry in top], want)

    def test_an_empty_label_file_fails_its_model(self):
        self.assertIn("empty.txt: the file is empty", self.daemon.refusal("wait", "unlabelled"))

    def test_labels_of_another_length_are_not_used(self):
        done = run("xnnctl", "--socket", self.daemon.socket, "infer", "four", "-", "--top", 1, input="[1, 4, 2, 3]")
        self.assertEqual(done.stdout, "4.0000  class 1\n")
        self.assertIn("3 labels for 4 classes", done.stderr)

    def test_the_docs_example_reads_both_digits(self):
        self.assertEqual(
            json.loads(code_blocks("pictures.md", "json")[0]), json.loads((DIGITS / "xnnd.json").read_text())
        )
        printed = run_shell_blocks(self.daemon, "pictures.md")
        self.assertRegex(printed, r"three.png:\n[.\d]+  three\n.*\n\n.*seven.png:\n[.\d]+  seven\n")


if __name__ == "__main__":
    unittest.main()
