"""Bitfold, driven through its command line."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from bench.datasets import PREVIEW_SAMPLES, Feed, scored_range, verification_samples
from bench.engines.interface import Engine, Job, Measurement, Recipe, Runner
from bench.files import digest
from bench.models import OUTPUT


class BitfoldError(Exception):
    """The command failed. `reason` is its own message."""

    def __init__(self, command: object, code: int, reason: str) -> None:
        super().__init__(f"bitfold {command} exited with {code}: {reason}")
        self.code, self.reason = code, reason


def run(binary: Path, *args: object) -> dict[str, Any]:
    """What the command prints with --json. Its stderr passes through."""
    command = [str(part) for part in (binary, *args, "--json")]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    report = json.loads(done.stdout or "{}")
    if done.returncode != 0:
        raise BitfoldError(args[0], done.returncode, report.get("error", "it gave no reason"))
    return report


def predict(binary: Path, model: Path, samples: Path, *options: object) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "outputs.npz")
        run(binary, "run", model, *options, "--input", samples, "-o", out)
        with np.load(out) as archive:
            return archive[OUTPUT]


def shape_options(feed: Feed) -> list[str]:
    shapes = (f"{name}={','.join(map(str, x.shape))}" for name, x in feed.items() if x.ndim)
    return [word for shape in shapes for word in ("--shape", shape)]


class _Command(Runner):
    def __init__(self, binary: Path, model: Path, like: Feed, threads: int) -> None:
        self._binary = binary
        self._model = model
        self._threads = "--threads", threads
        self._like = like

    def predict(self, samples: Path) -> np.ndarray:
        return predict(self._binary, self._model, samples, *self._threads)

    def measure(self, seconds: float) -> Measurement:
        with tempfile.TemporaryDirectory() as folder:
            options = *self._input_options(Path(folder)), "--seconds", seconds, "--no-layers"
            report = run(self._binary, "bench", self._model, *self._threads, *options)
        kept = "load_ms", "peak_rss_bytes", "isa", "int8_peak_gmacs"
        return Measurement(report["median_ms"], {key: report[key] for key in kept})

    def _input_options(self, folder: Path) -> list[str]:
        """A scalar is a setting, such as a sample rate, so a seeded value will not do."""
        if all(x.ndim for x in self._like.values()):
            return shape_options(self._like)
        sample = folder / "sample.npz"
        np.savez(sample, allow_pickle=False, **{name: x[None] for name, x in self._like.items()})
        return ["--input", str(sample)]


class _Bitfold(Engine):
    is_peer = False
    can_be_held = True

    def __init__(self, binary: Path) -> None:
        self._binary = binary

    def version(self) -> str:
        return f"binary {digest(self._binary)}"

    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        return _Command(self._binary, files[0], self._sizes(job), threads)

    def _sizes(self, job: Job) -> Feed:
        """Inputs of the shapes to time."""
        return job.model.timed_feed(job.batch)

    def _quantize(self, job: Job, folder: Path, *options: object) -> list[Path]:
        out = folder / "model.onnx"
        data = "--data", job.model.data.calibration
        report = run(self._binary, "quantize", job.model.path, *data, *options, "-o", out)
        (folder / "report.json").write_text(json.dumps(report, indent=1) + "\n")
        return [out]


class BitfoldFloat(_Bitfold):
    name = "bitfold-float"
    title = "Bitfold float"
    recipes = (Recipe("float"),)
    is_quantized = False
    baseline = "ort-float"

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        return [job.model.path]


class BitfoldInt8(_Bitfold):
    """`bitfold quantize` with no option but the batch size. It sees no sample that is scored."""

    name = "bitfold-int8"
    title = "Bitfold int8"
    recipes = (Recipe("default"),)
    tunes_for_batch = True
    baseline = "ort-int8"

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        return self._quantize(job, folder, "--batch", job.batch)


class BitfoldDirect(_Bitfold):
    """Without Winograd, whose weights take time to derive and memory to hold."""

    name = "bitfold-direct"
    title = "Bitfold direct"
    recipes = (Recipe("direct"),)

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        return self._quantize(job, folder, "--algorithm", "direct")


class BitfoldScheme(_Bitfold):
    """What a user gets from `bitfold quantize` with these options, and no others."""

    def __init__(self, binary: Path, row: str, options: str, baseline: str) -> None:
        super().__init__(binary)
        self.name, self.title = f"scheme-{row}", f"`{options}`"
        self.recipes = (Recipe(row),)
        self.baseline = baseline
        self._options = options.split()

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        samples = verification_samples(job.model.data)
        return self._quantize(job, folder, "--eval", samples, *self._options)


class BitfoldFile(_Bitfold):
    """A model that Bitfold has already written."""

    name = "bitfold-file"
    recipes = (Recipe("given"),)

    def __init__(self, binary: Path, title: str, path: Path) -> None:
        super().__init__(binary)
        self.title, self._path = title, path

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        return [self._path]


class _Epoch(Runner):
    """A burst is one short epoch, whose steps Bitfold times itself."""

    def __init__(self, binary: Path, arguments: list[object]) -> None:
        self._binary, self._arguments = binary, arguments

    def measure(self, seconds: float) -> Measurement:
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "model.onnx")
            training = run(self._binary, "quantize", *self._arguments, "-o", out)["training"]
        kept = "precision", "steps", "batch"
        return Measurement(training["step_ms"], {key: training[key] for key in kept})


class BitfoldQat(_Bitfold):
    """Steps of int8 QAT, with the least calibration that leads up to them."""

    OPTIONS = "--scheme static --epochs 1 --no-budget --rounding nearest --calibration-samples 128"
    SAMPLES = 2048

    recipes = (Recipe("static"),)
    baseline = "torch-qat"

    def __init__(self, binary: Path, name: str, title: str, options: str = "") -> None:
        super().__init__(binary)
        self.name, self.title = name, title
        self._options = f"{self.OPTIONS} {options}".split()

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        # The result is thrown away, so any labelled samples will do that are not the preview's.
        return [scored_range(job.model.data, PREVIEW_SAMPLES, PREVIEW_SAMPLES + self.SAMPLES)]

    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        data = "--data", files[0], "--eval", job.model.data.preview
        sizes = "--train-batch", job.batch, "--threads", threads
        return _Epoch(self._binary, [job.model.path, *data, *sizes, *self._options])
