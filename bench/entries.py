"""The field for one model and batch size: every recipe of every engine, prepared and scored."""

from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError
from pathlib import Path

import numpy as np

from bench.datasets import read_labels
from bench.engines.interface import Engine, Job
from bench.engines.ort import OrtFloat
from bench.models import Model
from bench.store import Store
from bench.worker import WorkerError


@dataclass(frozen=True)
class Score:
    """Top-1 accuracy and agreement with the float model in percent, and the logits' SQNR."""

    accuracy: float
    agreement: float
    sqnr_db: float


@dataclass(eq=False)
class Entry:
    """One recipe of one engine. With an error, it takes no further part."""

    engine: Engine
    job: Job
    files: list[Path] = field(default_factory=list)
    score: Score | None = None
    error: str | None = None


def enter(store: Store, engine: Engine, model: Model, batch: int, scored: bool) -> list[Entry]:
    """Prepare the engine's recipes. Those that exist for their accuracy alone need `scored`."""
    entries = []
    for recipe in engine.recipes:
        if not (recipe.timed or scored):
            continue
        entry = Entry(engine, Job(model, recipe, batch))
        try:
            entry.files = store.files(engine, entry.job)
            if scored:
                entry.score = _score(store, entry)
        except (WorkerError, PackageNotFoundError, FileNotFoundError) as error:
            entry.error = str(error)
        entries.append(entry)
    return entries


def _score(store: Store, entry: Entry) -> Score:
    model, oracle = entry.job.model, OrtFloat()
    reference = store.logits(oracle, Job(model, oracle.recipes[0], batch=1))
    logits = store.logits(entry.engine, entry.job)
    predictions = logits.argmax(axis=1)
    signal = np.square(reference, dtype=np.float64).sum()
    noise = np.square(logits - reference, dtype=np.float64).sum()
    return Score(
        accuracy=100 * float(np.mean(predictions == read_labels(model.data.scored))),
        agreement=100 * float(np.mean(predictions == reference.argmax(axis=1))),
        # Capped at 200 dB, as in `bitfold eval`, so that an exact match has a figure.
        sqnr_db=10 * float(np.log10(signal / max(noise, signal * 1e-20))),
    )
