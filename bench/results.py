"""Reduces the entries and timings of one workload to a row for each engine."""

import statistics
from dataclasses import dataclass

from bench.engines.interface import Engine
from bench.entries import Entry, Score
from bench.timing import Timing


@dataclass(frozen=True)
class RecipeResult:
    """Everything measured of one recipe."""

    name: str
    bytes: int
    seconds_to_make: float | None
    score: Score | None
    score_in_ort: Score | None
    in_budget: bool | None
    rounds_ms: list[float]
    error: str | None


@dataclass
class Row:
    """An engine at its best: its fastest recipe's speed, and its most faithful recipe's score."""

    engine: str
    title: str
    recipes: list[RecipeResult]
    fastest_recipe: str | None = None
    median_ms: float | None = None
    bytes: int | None = None
    details: dict[str, float | str] | None = None
    closest_recipe: str | None = None
    score: Score | None = None
    in_budget: bool | None = None
    speed_vs_fastest_peer: float | None = None
    speed_vs_baseline: float | None = None
    share_of_int8_peak: float | None = None


@dataclass(frozen=True)
class Workload:
    """One model at one batch size and thread count. `macs` is for the whole batch."""

    model: str
    batch: int
    threads: int
    macs: int
    int8_peak_gmacs: float | None
    rows: list[Row]
    # The fastest peer inside the budget.
    fastest_peer: str | None = None


def summarize(
    entries: list[Entry], timings: dict[Entry, Timing], threads: int, macs_per_sample: int
) -> Workload:
    rows: dict[Engine, Row] = {}
    speeds: dict[Engine, Timing] = {}
    peers: dict[str, Timing] = {}
    for engine in dict.fromkeys(entry.engine for entry in entries):
        own = [entry for entry in entries if entry.engine is engine]
        rows[engine] = row = Row(engine.name, engine.title, [_result(x, timings) for x in own])
        scores = {entry.job.recipe.name: entry.score for entry in own if entry.score}
        if scores:
            row.closest_recipe = max(scores, key=lambda name: scores[name].agreement)
            row.score = scores[row.closest_recipe]
        if fastest := _fastest(own, timings):
            speeds[engine] = timing = timings[fastest]
            row.fastest_recipe, row.bytes = fastest.job.recipe.name, _size(fastest)
            row.median_ms, row.details = timing.median_ms, timing.bursts[-1].details
            row.in_budget = fastest.in_budget
            if engine.is_peer and fastest.counts:
                peers[f"{engine.title} ({row.fastest_recipe})"] = timing

    job = entries[0].job
    macs, peak = macs_per_sample * job.batch, _int8_peak(timings)
    fastest_peer = min(peers, key=lambda name: peers[name].median_ms, default=None)
    by_name = {engine.name: timing for engine, timing in speeds.items()}
    for engine, timing in speeds.items():
        row = rows[engine]
        if fastest_peer:
            row.speed_vs_fastest_peer = timing.speed_against(peers[fastest_peer])
        if engine.baseline in by_name:
            row.speed_vs_baseline = timing.speed_against(by_name[engine.baseline])
        if peak and engine.is_quantized:
            row.share_of_int8_peak = macs / (timing.median_ms * 1e6) / (peak * threads)
    name = job.model.name + (f", {job.model.tokens} tokens" if job.model.tokens else "")
    return Workload(name, job.batch, threads, macs, peak, list(rows.values()), fastest_peer)


def _size(entry: Entry) -> int:
    return sum(file.stat().st_size for file in entry.files)


def _result(entry: Entry, timings: dict[Entry, Timing]) -> RecipeResult:
    timing = timings.get(entry, Timing())
    return RecipeResult(
        name=entry.job.recipe.name,
        bytes=_size(entry),
        seconds_to_make=entry.seconds_to_make,
        score=entry.score,
        score_in_ort=entry.score_in_ort,
        in_budget=entry.in_budget,
        rounds_ms=[burst.median_ms for burst in timing.bursts],
        error=entry.error or timing.error,
    )


def _fastest(entries: list[Entry], timings: dict[Entry, Timing]) -> Entry | None:
    """Of the recipes inside the budget, if any, the quickest that stayed to the last round."""
    ran = [x for x in entries if x in timings and timings[x].bursts and not timings[x].error]
    return min(
        ran,
        key=lambda x: (not x.counts, -len(timings[x].bursts), timings[x].median_ms),
        default=None,
    )


def _int8_peak(timings: dict[Entry, Timing]) -> float | None:
    """One core's peak, which Bitfold measures in each of its bursts."""
    details = [burst.details for timing in timings.values() for burst in timing.bursts]
    peaks = [float(x["int8_peak_gmacs"]) for x in details if "int8_peak_gmacs" in x]
    return statistics.median(peaks) if peaks else None
