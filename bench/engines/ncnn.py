"""ncnn's int8 kernels, calibrated by the method of its ncnn2table, which PyPI does not have."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench.datasets import INPUT, read_inputs
from bench.engines.convnet import read_convnet
from bench.engines.interface import Engine, Job, LibraryRunner, Recipe, Runner
from bench.engines.ncnn_writer import write_ncnn
from bench.models import OUTPUT

BINS, LEVELS = 2048, 128

KL = Recipe("kl")
ABS_MAX = Recipe("absmax", timed=False)
# Winograd is the default, but its 16-bit products do not always beat int8 dot products.
NO_WINOGRAD = "kl-direct"


def _open(files: list[Path], threads: int, winograd: bool = True) -> Any:
    import ncnn

    net = ncnn.Net()
    net.opt.use_vulkan_compute = False
    net.opt.num_threads = threads
    net.opt.use_winograd_convolution = winograd
    if net.load_param(str(files[0])) != 0 or net.load_model(str(files[1])) != 0:
        raise RuntimeError(f"ncnn cannot load {files[0]}")
    return net


def _extract(extractor: Any, name: str) -> Any:
    status, blob = extractor.extract(name)
    if status != 0:
        raise RuntimeError(f"ncnn failed with code {status} when computing {name}")
    return blob


def _magnitudes(
    net: Any, samples: np.ndarray, names: list[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """The absolute values of the named blobs, sample after sample."""
    import ncnn

    for sample in samples:
        with net.create_extractor() as extractor:
            extractor.set_light_mode(False)
            extractor.input(INPUT, ncnn.Mat(sample).clone())
            for name in names:
                blob = _extract(extractor, name)
                yield name, np.abs(blob.numpy())


def _kl_share(histogram: np.ndarray) -> float:
    """The share of the range to keep, so that its LEVELS steps lose the least information."""
    counts = histogram / histogram.sum()
    divergences = []
    for kept in range(LEVELS, BINS):
        clipped = counts[:kept].copy()
        clipped[-1] += counts[kept:].sum()
        level = np.arange(kept) * LEVELS // kept
        coarse = (np.bincount(level, counts[:kept]) / np.bincount(level))[level]
        divergences.append(np.sum(clipped * np.log((clipped + 1e-12) / (coarse + 1e-12))))
    return (LEVELS + int(np.argmin(divergences)) + 0.5) / BINS


def _calibrate(net: Any, samples: np.ndarray, names: list[str], recipe: Recipe) -> dict[str, float]:
    limits = dict.fromkeys(names, 1e-12)
    for name, values in _magnitudes(net, samples, names):
        limits[name] = max(limits[name], float(values.max()))
    if recipe == ABS_MAX:
        return limits
    histograms = {name: np.zeros(BINS) for name in names}
    for name, values in _magnitudes(net, samples, names):
        # Zeros are exact at any scale, and after a ReLU they would swamp the first bin.
        bins = (values[values > 0] * (BINS / limits[name])).astype(np.intp)
        histograms[name] += np.bincount(np.minimum(bins, BINS - 1), minlength=BINS)
    return {name: limits[name] * _kl_share(histograms[name]) for name in names}


class _Net(LibraryRunner):
    def __init__(self, job: Job, files: list[Path], threads: int) -> None:
        self._net = _open(files, threads, winograd=job.recipe.name != NO_WINOGRAD)
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        super().__init__(job)

    def feed(self, batch: np.ndarray) -> None:
        import ncnn

        self._inputs = [ncnn.Mat(sample).clone() for sample in batch]

    def invoke(self) -> None:
        self._outputs.clear()
        for sample in self._inputs:
            extractor = self._net.create_extractor()
            extractor.input(INPUT, sample)
            self._outputs.append(_extract(extractor, OUTPUT))

    def output(self) -> np.ndarray:
        return np.stack([blob.numpy() for blob in self._outputs])


class Ncnn(Engine):
    name = "ncnn"
    title = "ncnn int8"
    packages = ("ncnn",)
    caveat = (
        "ncnn's package has no quantizer, so the benchmark writes its int8 files by ncnn's method."
        " A batch runs as one call per sample."
    )

    def __init__(self) -> None:
        self.recipes = (KL, Recipe(NO_WINOGRAD, borrows=(self, KL)), ABS_MAX)

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        convnet = read_convnet(job.model.path)
        names = list(dict.fromkeys(x.inputs[0] for x in convnet.layers if x.weights.size))
        net = _open(write_ncnn(convnet, folder), threads=1)
        limits = _calibrate(net, read_inputs(job.model.data.calibration), names, job.recipe)
        return write_ncnn(convnet, folder, limits)

    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        return _Net(job, files, threads)
