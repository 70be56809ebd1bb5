"""Images become the very numbers that Pillow and torchvision make of them."""

import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
from driver import Bitfold
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from small_models import classifier, echo_model

BILINEAR = Image.Resampling.BILINEAR
ANY_SIZE: list[int | str] = ["n", "height", "width", 3]


def noise(height: int, width: int, seed: int = 0) -> Image.Image:
    return Image.fromarray(
        np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    )


def save_all(folder: Path, images: list[Image.Image]) -> Path:
    folder.mkdir(parents=True)
    for index, image in enumerate(images):
        image.save(folder / f"{index}.png")
    return folder


def pixels(bitfold: Bitfold, data: Path, shape: list[int | str], *flags: object) -> np.ndarray:
    """What a model with a uint8 input of this shape receives."""
    return bitfold.outputs(echo_model(data.parent, shape, np.uint8), data, *flags)["y"]


def centre_crop(image: Image.Image, side: int) -> Image.Image:
    left, top = (round((length - side) / 2) for length in image.size)
    return image.crop((left, top, left + side, top + side))


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic", "lanczos"])
def test_resizing_matches_pillow_exactly(bitfold: Bitfold, tmp_path: Path, name: str) -> None:
    sizes = [(97, 131), (48, 60), (24, 77), (50, 30), (24, 30), (7, 5), (1, 1), (300, 11)]
    images = [noise(*size) for size in sizes]
    actual = pixels(bitfold, save_all(tmp_path / "in", images), ["n", 24, 30, 3], "--filter", name)
    resample = Image.Resampling[name.upper()]
    assert_array_equal(actual, [np.asarray(image.resize((30, 24), resample)) for image in images])


@pytest.mark.parametrize(
    ("flags", "short"), [("--resize 20 --crop 15", 20), ("--resize 20", 20), ("--crop", 15)]
)
def test_short_side_and_crop_follow_torchvision(
    bitfold: Bitfold, tmp_path: Path, flags: str, short: int
) -> None:
    images = [noise(41, 67), noise(90, 33), noise(20, 22), noise(10, 10)]
    actual = pixels(bitfold, save_all(tmp_path / "in", images), ["n", 15, 15, 3], *flags.split())
    for image, result in zip(images, actual, strict=True):
        width, height = (short * length // min(image.size) for length in image.size)
        assert_array_equal(result, centre_crop(image.resize((width, height), BILINEAR), 15))


@pytest.mark.parametrize(("flags", "grey"), [("--letterbox", 114), ("--letterbox 0", 0)])
def test_letterbox_pads_right_and_below(
    bitfold: Bitfold, tmp_path: Path, flags: str, grey: int
) -> None:
    images = [noise(30, 64), noise(64, 21)]
    actual = pixels(bitfold, save_all(tmp_path / "in", images), ["n", 32, 32, 3], *flags.split())
    for image, size, result in zip(images, [(32, 15), (10, 32)], actual, strict=True):
        canvas = Image.new("RGB", (32, 32), (grey,) * 3)
        canvas.paste(image.resize(size, BILINEAR))
        assert_array_equal(result, canvas)


def test_mean_and_std_are_in_the_models_channel_order(bitfold: Bitfold, tmp_path: Path) -> None:
    data = save_all(tmp_path / "in", [noise(6, 7)])
    flags = "--bgr", "--mean", "0.1,0.2,102/255", "--std", "0.5"
    actual = bitfold.outputs(echo_model(tmp_path, [2, 3, 6, 7]), data, *flags)["y"]
    expected = (np.asarray(noise(6, 7))[..., ::-1] / 255 - [0.1, 0.2, 0.4]) / 0.5
    assert_allclose(actual, expected.transpose(2, 0, 1)[None], atol=1e-6)


@pytest.mark.parametrize("shape", [["n", 1, 9, 9], ["n", 9, 9, 1], ["n", 9, 9]])
def test_a_model_of_one_channel_gets_grey(
    bitfold: Bitfold, tmp_path: Path, shape: list[int | str]
) -> None:
    actual = pixels(bitfold, save_all(tmp_path / "in", [noise(20, 30)]), shape)
    assert_array_equal(actual.reshape(9, 9), noise(20, 30).convert("L").resize((9, 9), BILINEAR))


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *((mode, "a.png") for mode in ("1", "L", "LA", "P", "RGBA")),
        *((mode, "A.JPG") for mode in ("L", "RGB", "CMYK")),
    ],
)
def test_every_colour_mode_becomes_rgb(
    bitfold: Bitfold, tmp_path: Path, mode: str, name: str
) -> None:
    image = noise(18, 21).convert(mode)
    if mode in ("LA", "RGBA", "CMYK"):
        image = Image.merge(mode, [*image.split()[:-1], noise(18, 21, seed=1).convert("L")])
    image.save(tmp_path / name, progressive=mode == "RGB")
    expected = np.asarray(Image.open(tmp_path / name).convert("RGB"), int)
    # Builds of libjpeg may round differently.
    tolerance = 2 if name.endswith("JPG") else 0
    assert_allclose(pixels(bitfold, tmp_path / name, ANY_SIZE)[0], expected, atol=tolerance)


def test_sixteen_bits_are_scaled_to_eight(bitfold: Bitfold, tmp_path: Path) -> None:
    grey = noise(5, 6).convert("L")
    Image.fromarray(np.asarray(grey, np.uint16) * 257).save(tmp_path / "a.png")
    assert_array_equal(pixels(bitfold, tmp_path / "a.png", ANY_SIZE)[0], grey.convert("RGB"))


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(
    bitfold: Bitfold, tmp_path: Path, name: str, orientation: int
) -> None:
    exif = Image.Exif()
    exif[0x010F], exif[0x0112] = "camera", orientation
    noise(10, 14).save(tmp_path / name, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / name)), int)
    assert_allclose(pixels(bitfold, tmp_path / name, ANY_SIZE)[0], expected, atol=2)


def test_labels_come_from_class_folders_or_a_table(bitfold: Bitfold, tmp_path: Path) -> None:
    # Fed a flattened pixel, the model predicts its brightest channel.
    model, data = echo_model(tmp_path, ["n", 3]), tmp_path / "in"
    classes = {"Zebra": ["red", "red"], "ant": ["lime"], "bee": ["red"], ".cache": ["blue"]}
    for name, colours in classes.items():
        save_all(data / name, [Image.new("RGB", (4, 4), colour) for colour in colours])
        (data / name / "Thumbs.db").write_text("stray")
    result = bitfold.json("eval", model, "--data", data, "--resize", "1x1")
    assert (result["samples"], result["accuracy"]) == (4, 75)

    (data / "__pycache__").mkdir()
    result = bitfold.json("run", model, "--input", data, "--resize", "1x1")
    assert "__pycache__ has no images but counts as class 1" in result["warnings"][0]

    for encoding in ("utf-8-sig", "utf-16"):
        (data / "labels.tsv").write_text("bee/0.png\t0\r\nant/0.png\t2\r\n", encoding)
        result = bitfold.json("eval", model, "--data", data, "--resize", "1x1")
        assert (result["samples"], result["accuracy"]) == (2, 50)


@pytest.mark.parametrize(("name", "label_bytes"), [("test_batch.bin", 1), ("test.bin", 2)])
def test_cifar_gives_its_test_part(
    bitfold: Bitfold, tmp_path: Path, name: str, label_bytes: int
) -> None:
    records = np.random.default_rng(0).integers(0, 256, (5, label_bytes + 3072), np.uint8)
    records[:, :label_bytes] %= 10
    (tmp_path / "in").mkdir()
    records.tofile(tmp_path / "in" / name)
    records[:2].tofile(tmp_path / "in" / ("data_batch_1.bin" if label_bytes == 1 else "train.bin"))
    actual = pixels(bitfold, tmp_path / "in", ["n", 3, 32, 32])
    assert_array_equal(actual.reshape(5, -1), records[:, label_bytes:])


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("shape", [["n", 1, 6, 7], ["n", 42]])
def test_idx_takes_mean_and_std(
    bitfold: Bitfold, tmp_path: Path, suffix: str, shape: list[int | str]
) -> None:
    images = np.random.default_rng(0).integers(0, 256, (5, 6, 7), np.uint8)
    content = struct.pack(">4i", 0x803, *images.shape) + images.tobytes()
    path = tmp_path / f"t10k-images-idx3-ubyte{suffix}"
    path.write_bytes(gzip.compress(content) if suffix else content)
    flags = "--mean", 0.13, "--std", 0.3
    actual = bitfold.outputs(echo_model(tmp_path, shape), tmp_path, *flags)["y"]
    assert_allclose(actual.reshape(images.shape), (images / 255 - 0.13) / 0.3, atol=1e-6)


def test_preprocessing_is_stored_in_the_model(bitfold: Bitfold, tmp_path: Path) -> None:
    data = save_all(tmp_path / "in", [noise(12, 15, seed) for seed in range(12)])
    flags = ["--resize", 10, "--crop", 8, "--filter", "bicubic", "--bgr", "--mean", "0.4,0.5,0.6"]
    model = tmp_path / "q.onnx"
    bitfold("quantize", classifier(tmp_path), "--data", data, "-o", model, "--no-budget", *flags)
    stored = bitfold.outputs(model, data)["logits"]
    assert_array_equal(stored, bitfold.outputs(model, data, *flags)["logits"])
    assert not np.array_equal(stored, bitfold.outputs(model, data, "--rgb")["logits"])
    metadata = bitfold.json("inspect", model)["metadata"]
    expected = "resize=10 filter=bicubic crop=8x8 bgr=1 mean=0.4,0.5,0.6"
    assert metadata["bitfold.preprocessing"] == expected
