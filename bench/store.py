"""Makes each engine's files and predictions in a worker, once, and keeps them on disk."""

import json
import os
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench import isa
from bench.engines.interface import Engine, Job
from bench.files import atomically, digest
from bench.worker import Worker


class Store:
    """A folder for each model, engine and recipe, emptied when what it was made from changes."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def folder(self, engine: Engine, job: Job) -> Path:
        suffix = f"-batch{job.batch}" if engine.tunes_for_batch else ""
        return self._root / job.model.name / engine.name / f"{job.recipe.name}{suffix}"

    def files(self, engine: Engine, job: Job) -> list[Path]:
        """The model as the engine ships it."""
        folder = self.fresh_folder(engine, job)
        if job.recipe.borrows:
            owner, recipe = job.recipe.borrows
            return self.files(owner, replace(job, recipe=recipe))
        listing = folder / "files.json"
        if not listing.exists():
            _announce("preparing", engine, job)
            shutil.rmtree(folder / "model", ignore_errors=True)
            (folder / "model").mkdir()
            with Worker(folder / "prepare.log") as worker:
                files, seconds = worker.call(_prepare, engine, job, folder / "model")
            (folder / "seconds.txt").write_text(f"{seconds}\n")
            with atomically(listing) as partial:
                partial.write_text(json.dumps([os.path.relpath(file, folder) for file in files]))
        return [(folder / name).resolve() for name in json.loads(listing.read_text())]

    def seconds(self, engine: Engine, job: Job) -> float | None:
        """How long it took to make the files."""
        path = self.folder(engine, job) / "seconds.txt"
        return float(path.read_text()) if path.exists() else None

    def logits(self, engine: Engine, job: Job) -> np.ndarray:
        """The engine's output for every scored sample."""
        files = self.files(engine, job)
        # A peer's sums may saturate on an older instruction set. Bitfold's are the same on all.
        suffix = f"-{isa.held()}" if isa.held() and engine.can_be_held and engine.is_peer else ""
        path = self.folder(engine, job) / f"logits{suffix}.npy"
        if not path.exists():
            _announce("scoring", engine, job)
            with Worker(path.with_name("score.log")) as worker:
                logits = worker.call(_predict, engine, job, files)
            with atomically(path) as partial:
                np.save(partial, logits)
        return np.load(path)

    def fresh_folder(self, engine: Engine, job: Job) -> Path:
        """The folder, emptied if it is stale."""
        model = job.model
        sources = [engine.version(), digest(model.path), digest(model.data.calibration)]
        if job.recipe.borrows:
            sources.append(job.recipe.borrows[0].version())
        folder, key = self.folder(engine, job), "\n".join(sources)
        stamp = folder / "made-from.txt"
        if not stamp.exists() or stamp.read_text() != key:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            stamp.write_text(key)
        return folder


def _prepare(engine: Engine, job: Job, folder: Path) -> tuple[list[Path], float]:
    # The same files serve every instruction set.
    isa.release()
    start = time.perf_counter()
    return engine.prepare(job, folder), time.perf_counter() - start


def _predict(engine: Engine, job: Job, files: list[Path]) -> np.ndarray:
    # A second thread would spin whenever the machine is busy, and gain little when it is not.
    threads = 1 if engine.is_peer else len(os.sched_getaffinity(0))
    return engine.load(job, files, threads).predict(job.model.data.scored)


def _announce(step: str, engine: Engine, job: Job) -> None:
    print(f"{step} {job.model.name} for {engine.title} ({job.recipe.name})", file=sys.stderr)
