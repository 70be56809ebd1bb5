"""Times entries in interleaved rounds, so that a drift in the machine's speed hits all alike."""

import random
import statistics
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from bench.engines.interface import Engine, Job, Measurement, Runner
from bench.entries import Entry
from bench.store import Store
from bench.worker import Worker, WorkerError

ROUNDS = 9
BURST_SECONDS = 0.06

# After the heat, the time goes to those who can still win. A recipe retires if it is this much
# slower than its engine's best, or if it is a peer's int8 and this much slower than any peer's.
# Only a recipe inside the budget can retire another.
HEAT_ROUNDS = 3
BEHIND_OWN_BEST = 1.25
BEHIND_BEST_PEER = 3.0

# In a worker, the one model that it has loaded.
_runner: Runner | None = None


@dataclass
class Timing:
    """An entry's bursts, one for each round that it took part in."""

    bursts: list[Measurement] = field(default_factory=list)
    error: str | None = None

    @property
    def median_ms(self) -> float:
        return statistics.median(burst.median_ms for burst in self.bursts)

    def speed_against(self, other: "Timing") -> float:
        """Above 1 if this is the faster. Pairing by round cancels the drift between rounds."""
        pairs = zip(self.bursts, other.bursts, strict=False)
        return statistics.median(theirs.median_ms / ours.median_ms for ours, theirs in pairs)


def race(
    store: Store, entries: list[Entry], threads: int, rounds: int, seconds: float
) -> dict[Entry, Timing]:
    """Give each timed entry a process, then a burst of `seconds` in each round."""
    timings = {entry: Timing() for entry in entries if entry.job.recipe.timed and not entry.error}
    order = random.Random(0)
    with ExitStack() as stack:
        workers = {}
        for entry, timing in timings.items():
            worker = stack.enter_context(Worker(store.folder(entry.engine, entry.job) / "time.log"))
            try:
                worker.call(_load, entry.engine, entry.job, entry.files, threads)
                workers[entry] = worker
            except WorkerError as error:
                timing.error = str(error)
        for index in range(rounds):
            if index == HEAT_ROUNDS:
                for entry in _hopeless({entry: timings[entry] for entry in workers}):
                    del workers[entry]
            for entry in order.sample(list(workers), len(workers)):
                try:
                    timings[entry].bursts.append(workers[entry].call(_measure, seconds))
                except WorkerError as error:
                    timings[entry].error = str(error)
                    del workers[entry]
    return timings


def _hopeless(timings: dict[Entry, Timing]) -> list[Entry]:
    # Noise only adds time, so the best burst is the safest ground for dropping a recipe.
    best = {entry: min(b.median_ms for b in timing.bursts) for entry, timing in timings.items()}
    peers = [entry for entry in best if entry.engine.is_peer and entry.engine.is_quantized]
    return [
        entry
        for entry, ms in best.items()
        if any(
            ms > BEHIND_OWN_BEST * best[x] for x in best if x.engine is entry.engine and x.counts
        )
        or (entry in peers and any(ms > BEHIND_BEST_PEER * best[x] for x in peers if x.counts))
    ]


def _load(engine: Engine, job: Job, files: list[Path], threads: int) -> None:
    global _runner
    _runner = engine.load(job, files, threads)


def _measure(seconds: float) -> Measurement:
    assert _runner is not None
    return _runner.measure(seconds)
