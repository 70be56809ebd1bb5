"""Samples, prepared once as npz files so that every engine sees the same arrays."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from bench.files import atomically

INPUT = "input"
IMAGENET_SIDE = 224
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)
PREVIEW_SAMPLES = 64

VIT_MEAN = VIT_STD = np.full(3, 0.5, np.float32)
TEXT_INPUTS = ("input_ids", "attention_mask")
TIMED_TOKENS = 128
TEXT_CALIBRATION_SAMPLES = 256

CIFAR_FILES = (*(f"data_batch_{index}.bin" for index in range(1, 6)), "test_batch.bin")
CIFAR_MEAN = (0.4914, 0.4822, 0.4465)
CIFAR_STD = (0.2470, 0.2435, 0.2616)
CIFAR_RECORD_BYTES = 1 + 3 * 32 * 32
CIFAR_CALIBRATION_SAMPLES = 512


@dataclass(frozen=True)
class Dataset:
    """A folder of disjoint calibration and scored samples. Noise has no labels to score on."""

    folder: Path
    labelled: bool = True
    # How many of the scored samples Bitfold verifies its budget on.
    verified: int = PREVIEW_SAMPLES
    # Whether its accuracy is too noisy for a budget, so that agreement with float decides.
    by_agreement: bool = False

    @property
    def calibration(self) -> Path:
        return self.folder / "calibration.npz"

    @property
    def scored(self) -> Path:
        return self.folder / "scored.npz"

    @property
    def preview(self) -> Path:
        """The first few scored samples: quick to load, and the input of timed calls."""
        return self.folder / "preview.npz"

    def is_written(self) -> bool:
        return all(path.exists() for path in (self.calibration, self.scored, self.preview))

    def write(self, calibration: dict[str, np.ndarray], scored: dict[str, np.ndarray]) -> None:
        preview = {name: array[:PREVIEW_SAMPLES] for name, array in scored.items()}
        parts = {self.calibration: calibration, self.scored: scored, self.preview: preview}
        for path, arrays in parts.items():
            with atomically(path) as partial:
                np.savez(partial, allow_pickle=False, **arrays)


def read_inputs(path: Path) -> np.ndarray:
    with np.load(path) as archive:
        return archive[INPUT]


Feed = dict[str, np.ndarray]


def read_feed(path: Path) -> Feed:
    """Every input's samples."""
    with np.load(path) as archive:
        return {name: archive[name] for name in archive if name != "labels"}


def single_samples(feed: Feed) -> list[Feed]:
    count = len(next(iter(feed.values())))
    return [{name: array[i : i + 1] for name, array in feed.items()} for i in range(count)]


def read_labels(path: Path) -> np.ndarray:
    with np.load(path) as archive:
        return archive["labels"]


def scored_range(dataset: Dataset, start: int, stop: int) -> Path:
    path = dataset.folder / f"scored-{start}-{stop}.npz"
    if not path.exists():
        with np.load(dataset.scored) as scored, atomically(path) as partial:
            np.savez(partial, **{name: scored[name][start:stop] for name in scored})
    return path


def verification_samples(dataset: Dataset) -> Path:
    """The first of the scored samples, for `--eval`. Nothing is tuned on them."""
    if dataset.verified == PREVIEW_SAMPLES:
        return dataset.preview
    return scored_range(dataset, 0, dataset.verified)


def cifar10(batches: Path, root: Path) -> Dataset:
    """From the official binary files. The first training images calibrate, all test images are
    scored, and the first half of those verify."""
    first, test = batches / CIFAR_FILES[0], batches / CIFAR_FILES[-1]
    dataset = Dataset(root / "cifar10", verified=test.stat().st_size // CIFAR_RECORD_BYTES // 2)
    if not dataset.is_written():
        dataset.write(_read_cifar(first, CIFAR_CALIBRATION_SAMPLES), _read_cifar(test))
    return dataset


def shared_cifar10(shared: Path, root: Path) -> Dataset:
    dataset = Dataset(root / "cifar10", verified=5000)
    if dataset.is_written():
        return dataset
    with tempfile.TemporaryDirectory() as unpacked:
        subprocess.run([sys.executable, shared / "tools/unpack.py", unpacked], check=True)
        return cifar10(Path(unpacked, "cifar-10-batches-bin"), root)


def imagenet(shared: Path, root: Path, for_vit: bool = False) -> Dataset:
    dataset = Dataset(root / ("imagenet-vit" if for_vit else "imagenet"), by_agreement=True)
    if not dataset.is_written():
        scaling = (VIT_MEAN, VIT_STD) if for_vit else (IMAGENET_MEAN, IMAGENET_STD)
        calibration, scored = (
            _read_photos(shared / "data/imagenet" / part, *scaling) for part in ("calib", "val")
        )
        dataset.write(calibration, scored)
    return dataset


def sst2(shared: Path, root: Path, tokenizer: Path) -> Dataset:
    """Training sentences calibrate, and the development set is scored. Each part is padded to its
    longest sentence."""
    dataset = Dataset(root / "sst2")
    if not dataset.is_written():
        folder = shared / "data/text"
        dataset.write(
            _read_sentences(folder / "sst2_train2000.tsv", tokenizer, TEXT_CALIBRATION_SAMPLES),
            _read_sentences(folder / "sst2_dev.tsv", tokenizer),
        )
    return dataset


def _read_sentences(path: Path, tokenizer_file: Path, most: int | None = None) -> Feed:
    from tokenizers import Tokenizer

    rows = [line.split("\t") for line in path.read_text().splitlines()[1:]][:most]
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.enable_padding()
    texts = tokenizer.encode_batch([sentence for sentence, _ in rows])
    columns = [x.ids for x in texts], [x.attention_mask for x in texts], [int(x[1]) for x in rows]
    names = (*TEXT_INPUTS, "labels")
    return {name: np.array(x, np.int64) for name, x in zip(names, columns, strict=True)}


def noise(root: Path) -> Dataset:
    """Seeded samples of ImageNet's shape. They do for timing, which does not depend on values."""
    dataset = Dataset(root / "noise", labelled=False)
    if not dataset.is_written():
        shape = 2, PREVIEW_SAMPLES, 3, IMAGENET_SIDE, IMAGENET_SIDE
        calibration, scored = np.random.default_rng(0).standard_normal(shape, np.float32)
        dataset.write({INPUT: calibration}, {INPUT: scored})
    return dataset


def _read_cifar(path: Path, most: int | None = None) -> dict[str, np.ndarray]:
    records = np.fromfile(path, np.uint8).reshape(-1, CIFAR_RECORD_BYTES)[:most]
    pixels = records[:, 1:].reshape(-1, 3, 32, 32).astype(np.float32) / 255
    mean, std = np.array([CIFAR_MEAN, CIFAR_STD], np.float32)[..., None, None]
    return {INPUT: (pixels - mean) / std, "labels": records[:, 0].astype(np.int64)}


def _read_photos(folder: Path, mean: np.ndarray, std: np.ndarray) -> dict[str, np.ndarray]:
    rows = [line.split("\t") for line in (folder / "labels.tsv").read_text().splitlines()]
    samples = np.empty((len(rows), 3, IMAGENET_SIDE, IMAGENET_SIDE), np.float32)
    for index, (name, _) in enumerate(rows):
        with Image.open(folder / name) as photo:
            square = ImageOps.fit(photo.convert("RGB"), (IMAGENET_SIDE, IMAGENET_SIDE))
        pixels = np.asarray(square, np.float32) / 255
        samples[index] = ((pixels - mean) / std).transpose(2, 0, 1)
    return {INPUT: samples, "labels": np.array([int(label) for _, label in rows], np.int64)}
