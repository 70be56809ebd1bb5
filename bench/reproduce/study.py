"""Runs methods on one model and one copy of CIFAR-10, and keeps each finished row on disk."""

import hashlib
import json
import shutil
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from bench import datasets, report
from bench.engines import all_engines, bitfold
from bench.engines.interface import Engine, Job
from bench.entries import Score, compare, enter, float_logits
from bench.files import atomically, digest
from bench.models import Model, count_macs
from bench.reproduce.methods import Method
from bench.results import summarize
from bench.store import Store
from bench.timing import BURST_SECONDS, race

OVER_BUDGET = 3
SCORING_BATCH = 64


@dataclass(frozen=True)
class Run:
    """How a row was made. With `over_budget`, Bitfold's message, it has no model."""

    version: str
    seconds: float | None
    bytes: int | None = None
    epochs: float | None = None
    over_budget: str | None = None


@dataclass(frozen=True)
class Scores:
    """On all test images, and on the half that `quantize` never saw."""

    whole: Score
    unseen: Score


class Study:
    """Its folder is named after the model and the data, and a row's after its options."""

    def __init__(self, cifar: Path, model: Path, binary: Path, work: Path) -> None:
        sources = [model, *(cifar / name for name in datasets.CIFAR_FILES)]
        self._root = work / f"{model.stem}-{_key(*map(digest, sources))}"
        self._cifar, self._binary = cifar, binary
        self._store = Store(self._root / "engines")
        data = datasets.cifar10(cifar, self._root / "data")
        self._model = Model(model.stem, model, data, batches=(1, SCORING_BATCH))

    def folder(self, method: Method) -> Path:
        return self._root / f"{method.name}-{_key(method.options)}"

    def kept(self, method: Method) -> Run | None:
        path = self.folder(method) / "run.json"
        return Run(**json.loads(path.read_text())) if path.exists() else None

    def is_stale(self, method: Method, run: Run) -> bool:
        return run.version != self._version(method)

    def forget(self, method: Method) -> None:
        """Checkpoints go too, so that training starts over."""
        shutil.rmtree(self.folder(method), ignore_errors=True)

    def make(self, method: Method) -> Run:
        print(f"making {method.name}: {method.options or method.title}", file=sys.stderr)
        self.folder(method).mkdir(parents=True, exist_ok=True)
        run = self._run_peer(method.peer) if method.peer else self._quantize(method)
        _write(self.folder(method) / "run.json", json.dumps(asdict(run), indent=1))
        return run

    def scores(self, method: Method) -> Scores:
        """Of a row that has a model."""
        data = self._model.data
        logits, reference = self._logits(method), float_logits(self._store, self._model)
        columns = logits, reference, datasets.read_labels(data.scored)
        return Scores(compare(*columns), compare(*(x[data.verified :] for x in columns)))

    def time_beside_peers(self, method: Method, rounds: int) -> None:
        """Race a row's model with every engine's int8 of the float model, and keep the table."""
        ours = bitfold.BitfoldFile(self._binary, f"`{method.options}`", self._output(method))
        engines = [ours, *(x for x in all_engines(self._binary) if x.is_quantized)]
        store, model = self._store, self._model
        entries = [x for engine in engines for x in enter(store, engine, model, 1, scored=False)]
        if not rounds:
            return
        workloads = []
        for threads in (1, 2):
            print(f"timing {method.name}, threads {threads}", file=sys.stderr)
            timings = race(store, entries, threads, rounds, BURST_SECONDS)
            workloads.append(summarize(entries, timings, threads, count_macs(model)))
        notes = report.conditions(engines, rounds, BURST_SECONDS)
        _write(self.folder(method) / "timing.md", report.markdown(report.LATENCY, workloads, notes))

    def kept_timing(self, method: Method) -> str | None:
        path = self.folder(method) / "timing.md"
        return path.read_text().rstrip() if path.exists() else None

    def _version(self, method: Method) -> str:
        return method.peer.version() if method.peer else f"binary {digest(self._binary)}"

    def _output(self, method: Method) -> Path:
        return self.folder(method) / "model.onnx"

    def _job(self, peer: Engine) -> Job:
        return Job(self._model, peer.recipes[0], SCORING_BATCH)

    def _run_peer(self, peer: Engine) -> Run:
        size = sum(file.stat().st_size for file in self._store.files(peer, self._job(peer)))
        seconds = self._store.seconds(peer, self._job(peer)) if peer.is_quantized else None
        return Run(peer.version(), seconds, size)

    def _quantize(self, method: Method) -> Run:
        data: list[object] = ["--data", self._model.data.calibration]
        if method.trains:
            mean, std = (",".join(map(str, x)) for x in (datasets.CIFAR_MEAN, datasets.CIFAR_STD))
            data = ["--data", self._cifar, "--mean", mean, "--std", std]
        data += "--eval", datasets.verification_samples(self._model.data)
        arguments = self._model.path, *data, *method.options.split(), "-o", self._output(method)
        version, start = self._version(method), time.perf_counter()
        try:
            result = bitfold.run(self._binary, "quantize", *arguments)
        except bitfold.BitfoldError as error:
            if error.code != OVER_BUDGET:
                raise
            return Run(version, time.perf_counter() - start, over_budget=error.reason)
        seconds = time.perf_counter() - start
        _write(self.folder(method) / "report.json", json.dumps(result, indent=1))
        epochs = (result.get("training") or {}).get("epochs", 0) if method.trains else None
        return Run(version, seconds, self._output(method).stat().st_size, epochs)

    def _logits(self, method: Method) -> np.ndarray:
        if method.peer:
            return self._store.logits(method.peer, self._job(method.peer))
        path = self.folder(method) / "logits.npy"
        if not path.exists():
            logits = bitfold.predict(self._binary, self._output(method), self._model.data.scored)
            with atomically(path) as partial:
                np.save(partial, logits)
        return np.load(path)


def _key(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:8]


def _write(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text + "\n")
