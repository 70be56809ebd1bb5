"""The field for one model and batch size: every recipe of every engine, prepared and scored."""

from dataclasses import dataclass, field, replace
from importlib.metadata import PackageNotFoundError
from pathlib import Path

import numpy as np

from bench.datasets import read_labels
from bench.engines.encoders import OrtEncoderFloat
from bench.engines.interface import Engine, Job
from bench.engines.ort import OrtCrossCheck, OrtFloat
from bench.models import Model
from bench.store import Store
from bench.worker import WorkerError

# The budget, in points. The slack is about twice the standard error on a thousand samples.
MAX_DROP = 0.5
AGREEMENT_SLACK = 1.0


@dataclass(frozen=True)
class Score:
    """Top-1 accuracy, its drop and the agreement with float in percent, and the logits' SQNR."""

    accuracy: float
    drop: float
    agreement: float
    sqnr_db: float


@dataclass(eq=False)
class Entry:
    """One recipe of one engine. With an error, it takes no further part."""

    engine: Engine
    job: Job
    files: list[Path] = field(default_factory=list)
    seconds_to_make: float | None = None
    score: Score | None = None
    score_in_ort: Score | None = None
    in_budget: bool | None = None
    error: str | None = None

    @property
    def counts(self) -> bool:
        """Whether its speed may be compared with. One that was not judged may."""
        return self.in_budget is not False


def enter(store: Store, engine: Engine, model: Model, batch: int, scored: bool) -> list[Entry]:
    """Prepare the engine's recipes. Those that exist for their accuracy alone need `scored`."""
    entries = []
    for recipe in engine.active_recipes():
        if not (recipe.timed or scored):
            continue
        entry = Entry(engine, Job(model, recipe, batch))
        try:
            entry.files = store.files(engine, entry.job)
            entry.seconds_to_make = store.seconds(engine, entry.job)
            if scored and not recipe.is_exact:
                entry.score = _score(store, model, store.logits(engine, entry.job))
        except (WorkerError, PackageNotFoundError, FileNotFoundError) as error:
            entry.error = str(error)
        entries.append(entry)
    return entries


def judge(entries: list[Entry]) -> None:
    """Say which of the scored entries meet the budget."""
    scores = {entry: entry.score for entry in entries if entry.score}
    quantized = {x: score.agreement for x, score in scores.items() if x.engine.is_quantized}
    for entry, score in scores.items():
        if entry.job.model.data.by_agreement:
            # Bitfold is held against the best of the peers' int8, and they against Bitfold's.
            others = [y for x, y in quantized.items() if x.engine.is_peer != entry.engine.is_peer]
            entry.in_budget = round(max(others, default=0) - score.agreement, 6) <= AGREEMENT_SLACK
        else:
            entry.in_budget = round(score.drop, 6) <= MAX_DROP
    # An untimed recipe is as fast as its engine's first, and as those that run that one's file.
    for engine in {x.engine for x in scores if x.in_budget and not x.job.recipe.timed}:
        for entry in scores:
            recipe, first = entry.job.recipe, engine.recipes[0]
            if entry.engine is engine and (recipe == first or recipe.borrows == (engine, first)):
                entry.in_budget = True


def cross_check(store: Store, entry: Entry) -> None:
    """Score the entry's file in ONNX Runtime. That is cached by the file's contents."""
    model = entry.job.model
    # It decodes some weights at every call, which a large batch makes up for.
    job = Job(replace(model, path=entry.files[0]), entry.job.recipe, max(model.batches))
    try:
        entry.score_in_ort = _score(store, model, store.logits(OrtCrossCheck(), job))
    except WorkerError as error:
        entry.error = f"in ONNX Runtime: {error}"


def float_logits(store: Store, model: Model) -> np.ndarray:
    """What every score is measured against: the float model in ONNX Runtime."""
    oracle = OrtEncoderFloat() if model.is_transformer else OrtFloat()
    return store.logits(oracle, Job(model, oracle.recipes[0], max(model.batches)))


def _score(store: Store, model: Model, logits: np.ndarray) -> Score:
    return compare(logits, float_logits(store, model), read_labels(model.data.scored))


def compare(logits: np.ndarray, reference: np.ndarray, labels: np.ndarray) -> Score:
    predictions, expected = logits.argmax(axis=1), reference.argmax(axis=1)
    accuracy = 100 * float(np.mean(predictions == labels))
    signal = np.square(reference, dtype=np.float64).sum()
    noise = np.square(logits - reference, dtype=np.float64).sum()
    return Score(
        accuracy=accuracy,
        drop=100 * float(np.mean(expected == labels)) - accuracy,
        agreement=100 * float(np.mean(predictions == expected)),
        # Capped at 200 dB, as in `bitfold eval`, so that an exact match has a figure.
        sqnr_db=10 * float(np.log10(signal / max(noise, signal * 1e-20))),
    )
