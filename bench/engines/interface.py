"""What the benchmark asks of an engine: make a file by a recipe, then run that file."""

import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import numpy as np

from bench import isa
from bench.datasets import read_inputs
from bench.models import Model

WARM_UP_SHARE = 0.25


@dataclass(frozen=True)
class Recipe:
    """One way for an engine to make and run a model."""

    name: str
    # False where only the calibration differs from a timed recipe, so the speed is the same.
    timed: bool = True
    # The engine and recipe whose file this one runs, where it makes none of its own.
    borrows: "tuple[Engine, Recipe] | None" = None
    # True if it is only for runs that are held to an older instruction set, False if never.
    when_held: bool | None = None
    # Whether it computes in float32, and so meets any budget without being scored.
    is_exact: bool = False


@dataclass(frozen=True)
class Job:
    """A model, a recipe, and the batch size to run."""

    model: Model
    recipe: Recipe
    batch: int


@dataclass(frozen=True)
class Measurement:
    """One short burst of calls."""

    median_ms: float
    # Further figures that the engine reports of itself.
    details: dict[str, float | str] = field(default_factory=dict)


def time_burst(call: Callable[[], object], seconds: float) -> Measurement:
    def time_calls(length: float) -> list[float]:
        calls: list[float] = []
        deadline = time.perf_counter() + length
        while not calls or time.perf_counter() < deadline:
            start = time.perf_counter()
            call()
            calls.append(time.perf_counter() - start)
        return calls

    # The other engines have emptied the caches since the last burst. A call that outlasts a whole
    # burst is too long for that to matter, so it needs no second one.
    calls = time_calls(seconds * WARM_UP_SHARE)
    if calls[0] < seconds:
        calls = time_calls(seconds)
    return Measurement(1000 * statistics.median(calls))


class Runner(ABC):
    """A loaded model, with its batch size and thread count fixed."""

    def predict(self, samples: Path) -> np.ndarray:
        """The logits for every sample in an npz file. A runner that is only timed has none."""
        raise NotImplementedError(f"{type(self).__name__} cannot be scored")

    @abstractmethod
    def measure(self, seconds: float) -> Measurement:
        """Time calls, from float input to float output, for about this long."""


class LibraryRunner(Runner):
    """A runner whose engine is a library in this process, with its buffers allocated once."""

    def __init__(self, job: Job) -> None:
        """Subclasses call this last, when they are ready to run."""
        self._batch = job.batch
        self.feed(self._fill_batch(read_inputs(job.model.data.preview)))
        # Engines put off packing and code generation until the first call.
        self.invoke()

    @abstractmethod
    def feed(self, batch: np.ndarray) -> None:
        """Keep this float NCHW batch as the input of later calls. Not timed."""

    @abstractmethod
    def invoke(self) -> None:
        """Compute float output from the float input. Only this is timed."""

    @abstractmethod
    def output(self) -> np.ndarray:
        """The logits of the last call, as [batch, classes]. The next call may overwrite them."""

    def predict(self, samples: Path) -> np.ndarray:
        inputs = read_inputs(samples)
        outputs = []
        for start in range(0, len(inputs), self._batch):
            self.feed(self._fill_batch(inputs[start:]))
            self.invoke()
            outputs.append(self.output().copy())
        return np.concatenate(outputs)[: len(inputs)]

    def measure(self, seconds: float) -> Measurement:
        return time_burst(self.invoke, seconds)

    def _fill_batch(self, samples: np.ndarray) -> np.ndarray:
        return samples[np.arange(self._batch) % len(samples)]


class Engine(ABC):
    """A runtime at one precision, with the recipes that it may be best with."""

    name: str
    title: str
    recipes: tuple[Recipe, ...]
    packages: tuple[str, ...] = ()
    is_peer = True
    is_quantized = True
    # Whether --isa binds it.
    can_be_held = False
    # Whether each batch size gets a file of its own.
    tunes_for_batch = False
    # The name of the engine that this one is compared with, beside the fastest peer.
    baseline: str | None = None
    # What a reader of the table must know about this engine's figures.
    caveat: str | None = None

    def active_recipes(self) -> list[Recipe]:
        """Those that apply to this run's instruction set."""
        return [x for x in self.recipes if x.when_held in (None, bool(isa.held()))]

    def version(self) -> str:
        """Changes whenever cached results are stale. Raises if the engine is not installed."""
        return ", ".join(f"{name} {metadata.version(name)}" for name in self.packages)

    @abstractmethod
    def prepare(self, job: Job, folder: Path) -> list[Path]:
        """Make the model in the empty `folder`, and return the files that a user would ship."""

    @abstractmethod
    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        """Load the result of `prepare`."""
