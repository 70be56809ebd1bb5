"""Bitfold, driven through its command line."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from bench.datasets import verification_samples
from bench.engines.interface import Engine, Job, Measurement, Recipe, Runner
from bench.files import digest
from bench.models import OUTPUT


def _run(binary: Path, *args: object) -> dict[str, Any]:
    command = [str(part) for part in (binary, *args, "--json")]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"bitfold {args[0]} exited with {done.returncode}: {done.stdout}")
    return json.loads(done.stdout)


class _Command(Runner):
    def __init__(self, binary: Path, model: Path, batch: int, threads: int) -> None:
        self._binary = binary
        self._model_and_threads = model, "--threads", threads
        self._batch = batch

    def predict(self, samples: Path) -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "outputs.npz")
            _run(self._binary, "run", *self._model_and_threads, "--input", samples, "-o", out)
            with np.load(out) as archive:
                return archive[OUTPUT]

    def measure(self, seconds: float) -> Measurement:
        options = "--batch", self._batch, "--seconds", seconds, "--no-layers"
        report = _run(self._binary, "bench", *self._model_and_threads, *options)
        kept = "load_ms", "peak_rss_bytes", "isa", "int8_peak_gmacs"
        return Measurement(report["median_ms"], {key: report[key] for key in kept})


class _Bitfold(Engine):
    is_peer = False

    def __init__(self, binary: Path) -> None:
        self._binary = binary

    def version(self) -> str:
        return f"binary {digest(self._binary)}"

    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        return _Command(self._binary, files[0], job.batch, threads)

    def _quantize(self, job: Job, folder: Path, verify_on: Path, *options: object) -> list[Path]:
        out = folder / "model.onnx"
        data = "--data", job.model.data.calibration, "--eval", verify_on
        report = _run(self._binary, "quantize", job.model.path, *data, *options, "-o", out)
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
    name = "bitfold-int8"
    title = "Bitfold int8"
    recipes = (Recipe("static"),)
    tunes_for_batch = True
    baseline = "ort-int8"

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        # Without --eval, some of --data would be held out and Bitfold would calibrate on fewer
        # samples than the peers. It tunes nothing on --eval, so the short preview will do.
        options = "--scheme", job.recipe.name, "--no-budget", "--batch", job.batch
        return self._quantize(job, folder, job.model.data.preview, *options)


class BitfoldScheme(_Bitfold):
    """What a user gets from `bitfold quantize` with these options, and no others."""

    def __init__(self, binary: Path, row: str, options: str, baseline: str) -> None:
        super().__init__(binary)
        self.name, self.title = f"scheme-{row}", f"`{options}`"
        self.recipes = (Recipe(row),)
        self.baseline = baseline
        self._options = options.split()

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        return self._quantize(job, folder, verification_samples(job.model.data), *self._options)
