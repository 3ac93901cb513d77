"""Folders of images, through the command line, with Pillow as the reference decoder."""

import io
import json
import re
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tachy
from PIL import Image, ImageOps
from tachy import _core

TRAIN = "vision train --model mlp --data data --threads 1 --learning-rate 0.01 "
ONE_STEP = TRAIN + "--max-steps 1 "


@pytest.fixture
def command(capfd):
    def run(line, status=0):
        """Returns standard output and standard error."""
        capfd.readouterr()
        found = _core.command_line([word.encode() for word in ["tachy", *line.split()]])
        out, err = capfd.readouterr()
        assert found == status, err
        return out, err

    return run


@pytest.fixture
def scores(command):
    return lambda flags: json.loads(command(f"vision eval --json --threads 1 {flags}")[0])


def put(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(image, bytes):
        Path(path).write_bytes(image)
    else:
        Image.fromarray(np.asarray(image, np.uint8)).save(path)


def tinted(split, names, count=4, size=(6, 6)):
    """Noise, in which the channel that the class's name begins with is brighter."""
    rng = np.random.default_rng(zlib.crc32(split.encode()))
    for name in names:
        for i in range(count):
            tint = 120 * np.eye(3)["rgb".index(name[0])]
            put(f"data/{split}/{name}/{i}.png", rng.integers(128, size=(*size, 3)) + tint)


def tiff(value, form="H", order="<"):
    """An Exif directory whose orientation tag has that struct format."""
    kind = {"H": 3, "I": 4, "h": 8, "i": 9, "II": 5, "HH": 3, "b": 6, "f": 11}[form]
    data = struct.pack(order + form, *[value, 1][: len(form)])
    field = data.ljust(4, b"\0") if len(data) <= 4 else struct.pack(order + "I", 26)
    start = b"II*\0" if order == "<" else b"MM\0*"
    entry = struct.pack(order + "IHHHI", 8, 1, 0x112, kind, 2 if form == "HH" else 1)
    return start + entry + field + bytes(4) + data


def xmp(value, is_element=False):
    tag = f"><tiff:Orientation>{value}</tiff:Orientation>" if is_element else f' tiff:Orientation="{value}">'
    return (
        '<?xpacket begin="\ufeff"?><x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF>'
        f"<rdf:Description{tag}</rdf:Description></rdf:RDF></x:xmpmeta>\0"
    ).encode()


def noise(kind):
    stream = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 6, 3), dtype=np.uint8)).save(stream, kind)
    return stream.getvalue()


def jpeg(*segments):
    markers = b"".join(b"\xff\xe1" + struct.pack(">H", len(each) + 2) + each for each in segments)
    return noise("JPEG")[:20] + markers + noise("JPEG")[20:]


def png(kind, data, is_last=False):
    chunk = struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
    at = -12 if is_last else 33
    return noise("PNG")[:at] + chunk + noise("PNG")[at:]


EXIF, XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
PROFILE = b"\nexif\n      34\n" + (EXIF + tiff(7)).hex("\n", -12).encode() + b"\n"
ROTATED = {
    **{f"XMP attribute {n}": jpeg(XMP + xmp(n)) for n in range(10)},
    "XMP element": jpeg(XMP + xmp(6, True)),
    "XMP after a bare ampersand": jpeg(XMP + xmp(6).replace(b"<rdf:RDF>", b"<rdf:RDF>R&D")),
    "Exif over XMP": jpeg(XMP + xmp(6), EXIF + tiff(3)),
    "upright Exif over XMP": jpeg(EXIF + tiff(1), XMP + xmp(6)),
    "XMP beside Exif without one": jpeg(EXIF + tiff(3).replace(b"\x12\x01", b"\x28\x01"), XMP + xmp(8)),
    "two Exif segments": jpeg(EXIF + tiff(6), EXIF + tiff(3)),
    "Exif cut in two": jpeg(EXIF + tiff(6)[:12], EXIF + tiff(6)[12:]),
    "Exif with two headers": jpeg(EXIF + EXIF + tiff(6)),
    **{
        f"Exif as {order}{form}": jpeg(EXIF + tiff(6, form, order))
        for order in "<>"
        for form in ("H", "I", "h", "i", "II", "HH", "b", "f")
    },
    "PNG eXIf after the pixels": png(b"eXIf", tiff(6), True),
    "PNG eXIf with a header": png(b"eXIf", EXIF + tiff(6)),
    "PNG XMP": png(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + xmp(5)),
    "PNG XMP after the pixels": png(b"tEXt", b"XML:com.adobe.xmp\0" + xmp(8, True), True),
    "PNG raw profile": png(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(PROFILE)),
}


@pytest.mark.filterwarnings("ignore:Metadata Warning")
def test_images_are_rotated_as_pillow_rotates_them(command, scores):
    tinted("train", ["red", "green"])
    command(ONE_STEP + "--eval-split none --out run")
    net, wrong = tachy.load("run", threads=1), []
    for name, image in ROTATED.items():
        put("data/test/green/a.png", image)
        put("data/test/red/a.png", image)
        upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(image))))
        if scores("run")["loss"] != pytest.approx(net.evaluate([upright] * 2, [0, 1])["loss"], rel=1e-6):
            wrong.append(name)
    assert wrong == []


@pytest.mark.parametrize(("ink", "mode"), [(0, "RGBA"), (255, "RGBA"), (0, "LA"), (0, "P")])
def test_drawings_on_a_transparent_background_are_learned(command, scores, ink, mode):
    for split, line in np.ndindex(2, 6):
        alpha = np.zeros((6, 6), np.uint8)
        alpha[line, split:] = 255
        for name, mask in (("across", alpha), ("down", alpha.T)):
            image = Image.fromarray(np.dstack([np.full((6, 6, 3), ink, np.uint8), mask]))
            stream = io.BytesIO()
            (image.quantize() if mode == "P" else image.convert(mode)).save(stream, "PNG")
            put(f"data/{('train', 'test')[split]}/{name}/{line}.png", stream.getvalue())
    command(TRAIN + "--epochs 25 --out run")
    assert scores("run")["accuracy"] == 1


@pytest.mark.parametrize(("flag", "level"), [("", 128), ("--background white", 255)])
def test_transparency_is_blended_as_pillow_blends_it(command, scores, flag, level):
    tinted("train", ["red", "green"])
    image = np.random.default_rng(0).integers(256, size=(6, 6, 4), dtype=np.uint8)
    for name in ("green", "red"):
        put(f"data/test/{name}/a.png", image)
    command(ONE_STEP + f"{flag} --out run")
    background = Image.new("RGBA", (6, 6), (level, level, level, 255))
    blended = np.asarray(Image.alpha_composite(background, Image.fromarray(image)).convert("RGB"))
    net = tachy.load("run", threads=1)
    np.testing.assert_array_equal(net.logits(image[None]), net.logits(blended[None]))
    expected = net.evaluate([blended] * 2, [0, 1])["loss"]
    assert scores("run/model.safetensors --data data")["loss"] == pytest.approx(expected, rel=1e-6)


def test_files_that_are_not_read_are_counted_and_named(command):
    tinted("train", ["red", "green"])
    for name in ("red/a.jp2", "red/deep/b.CR2", "green/c.jp2", "green/no extension", "green/Thumbs.db"):
        put(f"data/train/{name}", b"pixels")
    for number in range(8):  # many files of one kind must not hide the others
        put(f"data/train/green/{number}.xml", b"boxes")
    _, err = command(ONE_STEP + "--eval-split none --out run --quiet")
    assert all(part in err for part in ("12 files", "a.jp2", "b.CR2", "c.jp2", "no extension", "and 3 more"))
    for name in ("red/d.webp", "green/e.bmp"):
        put(f"data/train/{name}", b"pixels")
    _, err = command(ONE_STEP + "--eval-split none --out other", 2)
    assert all(part in err for part in ("2 images", "d.webp", "e.bmp"))


@pytest.mark.parametrize("has_empty_folder", [False, True])
def test_a_split_that_lacks_a_class_is_scored_by_name(command, scores, has_empty_folder):
    tinted("train", ["blue", "green", "red"])
    tinted("test", ["green", "red"])
    if has_empty_folder:
        Path("data/test/blue").mkdir()
    assert "100.00%" in command(TRAIN + "--epochs 10 --out run")[0]
    shutil.copytree("data/test/red", "elsewhere/test/red")
    alone = scores("run --data elsewhere")
    assert (alone["accuracy"], alone["samples"]) == (1, 4)
    tinted("test", ["grass"])
    assert "'grass'" in command(ONE_STEP + "--out other", 2)[1]
    assert "'grass'" in command("vision eval run", 2)[1]
    assert not Path("other").exists()


def test_training_images_are_never_reported_as_held_out(command, scores):
    tinted("train", ["red", "green"], 5)
    for train, held_out in (("train", "train[:4]"), ("train[:7]", "train[-40%:]")):
        _, err = command(ONE_STEP + f"--train-split {train} --eval-split {held_out} --out run", 2)
        assert "training" in err
    command(ONE_STEP + "--train-split train[:6] --eval-split train[-40%:] --out run")
    assert "training_samples" not in scores("run")
    assert scores("run --eval-split train[4:]")["training_samples"] == 2
    assert command("vision eval run --eval-split train[:3]")[0].startswith("training accuracy")
    Path("data/test").symlink_to("train")
    assert "training" in command(ONE_STEP + "--out linked", 2)[1]
    Path("data/test").unlink()
    shutil.copytree("data/train", "data/test")
    assert "10 of the 10 images" in command(ONE_STEP + "--out copied")[1]
    assert json.loads(Path("copied/summary.json").read_text())["eval"]["split"] == "test (training data)"
    assert scores("copied")["training_samples"] == 10


def test_a_run_is_not_scored_on_what_its_initial_weights_were_trained_on(command):
    tinted("train", ["red", "green"], 5)
    command(ONE_STEP + "--train-split train[:8] --eval-split none --out first")
    tuning = ONE_STEP + "--weights first --train-split train[:5] --out second --eval-split "
    assert "trained on 3 images" in command(tuning + "train[5:]", 2)[1]
    command(tuning + "train[8:]")


def test_each_score_names_its_split(command, scores):
    tinted("train", ["red", "green"])
    tinted("val", ["red", "green"], 3)
    assert "6 samples of val" in command(ONE_STEP + "--out run")[0]
    assert 'eval_split = "val"' in Path("run/config.toml").read_text()
    assert json.loads(Path("run/summary.json").read_text())["eval"]["split"] == "val"
    assert "no test" in command("vision eval run --eval-split test", 2)[1]
    tinted("test", ["red", "green"], 2)
    assert scores("run")["split"] == "val"
    assert scores("run --eval-split test")["split"] == "test"


def test_evaluation_uses_the_split_and_the_precision_of_its_run(command, scores):
    tinted("train", ["red", "green"])
    tinted("test", ["red", "green"])
    command(ONE_STEP + "--model wrn-10-1 --eval-split test[:3] --precision bf16 --out run")
    own = json.loads(Path("run/summary.json").read_text())["eval"]
    shutil.copy("run/model.safetensors", "alone.safetensors")
    assert scores("run") == scores("alone.safetensors --data data") == own
    assert scores("run --precision fp32")["loss"] != own["loss"]


@pytest.mark.parametrize(("model", "size"), [("wrn-10-1", (16, 16)), ("mlp", (21, 13)), ("mlp", (5, 7))])
def test_every_way_to_predict_resizes_as_the_run_did(command, scores, model, size):
    tinted("train", ["green", "red"], size=size)
    tinted("test", ["green", "red"], 1, size)
    command(ONE_STEP + f"--model {model} --image-size 8 --out run")
    images = np.stack([Image.open(f"data/test/{name}/0.png") for name in ("green", "red")])
    net = tachy.load("run", threads=1)
    assert net.evaluate(images, [0, 1])["loss"] == pytest.approx(scores("run")["loss"], rel=1e-4)
    logits = net.logits(images)
    np.testing.assert_allclose(net.logits([images[0], images[1, :, :-2]])[0], logits[0], atol=1e-5)

    net.save("saved.safetensors")
    np.testing.assert_array_equal(tachy.load("saved.safetensors", threads=1).logits(images), logits)
    net.export_onnx("saved.onnx")
    command("export run")
    floats = (images.transpose(0, 3, 1, 2) / 255).astype(np.float32)
    for file in ("saved.onnx", "run/model.onnx"):
        (theirs,) = onnxruntime.InferenceSession(file).run(None, {"images": floats})
        np.testing.assert_allclose(theirs, logits, atol=2e-5)


def test_a_config_of_format_1_keeps_its_old_defaults(command):
    tinted("train", ["red", "green"])
    shutil.copy(Path(__file__).parents[1] / "golden/vision-v1/config.toml", ".")
    command("vision train --config config.toml --threads 1 --out run")
    found = dict(re.findall(r'(\w+) = "(.*)"', Path("run/config.toml").read_text()))
    old = {"flip": "horizontal", "background": "none", "orientation": "exif"}
    assert {name: found.get(name) for name in old} == old


@pytest.mark.parametrize("mode", ["CMYK", "P", "YCbCr"])
def test_a_pillow_image_in_an_unsupported_mode_is_refused(mode):
    net = tachy.WideResNet(10, 1, max_steps=1, threads=1).fit(np.zeros((2, 8, 8, 3), np.uint8), [0, 1])
    with pytest.raises(tachy.InputError, match=f"has the mode {mode}"):
        net.predict([Image.new("RGB", (8, 8)), Image.new(mode, (8, 8))])
