"""The suite `start`: the time to the first result, and the peak memory, of a fresh process."""

import argparse
import importlib
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from bench import report
from bench.datasets import Feed
from bench.engines import bitfold
from bench.engines.interface import Engine, Job
from bench.engines.ort import OrtInt8
from bench.engines.sessions import openvino_call, ort_call
from bench.models import Model
from bench.store import Store
from bench.worker import Worker, WorkerError

LEGEND = (
    "Times are from the file to the first result, and ratios above 1 favour Bitfold. Its time is"
    " the `load_ms` of `bitfold bench` plus one warm call; *Whole process* is all of `bitfold run`"
    " on one sample. A peer has the best time and the least memory of its settings. Python's start"
    " and imports are not timed, and its resident size before loading is subtracted; Bitfold's"
    " memory is that of its whole process."
)
WHOLE_PROCESS = "Whole process"


@dataclass
class Start:
    """One engine at one setting, with a sample for each round."""

    model: str
    threads: int
    engine: str
    setting: str
    is_peer: bool
    ms: list[float] = field(default_factory=list)
    peak_bytes: list[float] = field(default_factory=list)
    error: str | None = None


def measure(model: Model, engines: list[Engine], args: argparse.Namespace) -> list[Start]:
    store = Store(args.work.resolve() / "engines")
    files = {
        (engine, recipe.name): store.files(engine, Job(model, recipe, 1))[0]
        for engine in engines
        for recipe in engine.recipes[: 2 if engine.name == OrtInt8.name else 1]
    }
    feed, starts = model.timed_feed(1), []
    for threads in args.threads if args.rounds else []:
        print(f"starting {model.name}, threads {threads}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            samplers: list[tuple[Start, Callable[[], tuple[float, float]]]] = []
            for (engine, recipe), path in files.items():
                start = partial(Start, model.name, threads, is_peer=engine.is_peer)
                if not engine.is_peer:
                    ours = args.bitfold.resolve(), path, threads, feed
                    samplers.append((start(engine.title, recipe), partial(_bench, *ours)))
                    samplers.append((start(WHOLE_PROCESS, recipe), partial(_run, *ours)))
                    continue
                log = args.work.resolve() / "start" / f"{engine.name}.log"
                peer = partial(_in_worker, log, engine.name, path, threads, feed)
                cached = partial(peer, Path(scratch, f"{engine.name}-{recipe}"))
                samplers.append((start(engine.title, recipe), partial(peer, None)))
                samplers.append((start(engine.title, f"{recipe}, cached"), cached))
            _take_turns(samplers, args.rounds)
        starts += [start for start, _ in samplers]
    return starts


def _take_turns(
    samplers: list[tuple[Start, Callable[[], tuple[float, float]]]], rounds: int
) -> None:
    """An uncounted first round fills the page cache and the peers' own caches."""
    for index in range(rounds + 1):
        for start, sample in (pair for pair in samplers if not pair[0].error):
            try:
                ms, peak = sample()
            except (WorkerError, bitfold.BitfoldError) as error:
                start.error = str(error)
                continue
            if index:
                start.ms.append(ms)
                start.peak_bytes.append(peak)


def _bench(binary: Path, model: Path, threads: int, feed: Feed) -> tuple[float, float]:
    options = *bitfold.shape_options(feed), "--threads", threads, "--seconds", 0.001, "--no-layers"
    result = bitfold.run(binary, "bench", model, *options)
    return result["load_ms"] + result["median_ms"], result["peak_rss_bytes"]


def _run(binary: Path, model: Path, threads: int, feed: Feed) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        sample, out = Path(folder, "sample.npz"), Path(folder, "outputs.npz")
        np.savez(sample, allow_pickle=False, **feed)
        began = time.perf_counter()
        bitfold.run(binary, "run", model, "--input", sample, "-o", out, "--threads", threads)
        return 1000 * (time.perf_counter() - began), 0


def _in_worker(log: Path, *args: object) -> tuple[float, float]:
    with Worker(log) as worker:
        return worker.call(_first_result, *args)


def _first_result(
    engine: str, path: Path, threads: int, feed: Feed, cache: Path | None
) -> tuple[float, float]:
    is_ort = engine == OrtInt8.name
    package = importlib.import_module("onnxruntime" if is_ort else "openvino")
    if not is_ort:
        # Loading the CPU plug-in's library is a part of the import. It lasts as long as this core.
        core = package.Core()
        core.get_versions("CPU")
    before, began = _status_bytes("VmRSS"), time.perf_counter()
    if is_ort:
        ort_call(path, threads, cache)(feed)
    else:
        openvino_call(path, threads, feed, cache=cache)(feed)
    return 1000 * (time.perf_counter() - began), _status_bytes("VmHWM") - before


def _status_bytes(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def markdown(starts: list[Start], notes: list[str]) -> str:
    lines = []
    for model, threads in dict.fromkeys((x.model, x.threads) for x in starts):
        own = [x for x in starts if (x.model, x.threads) == (model, threads) and x.ms]
        ms: dict[str, float] = {}
        peaks: dict[str, float] = {}
        for x in own:
            for best, samples in (ms, x.ms), (peaks, x.peak_bytes):
                best[x.engine] = min(best.get(x.engine, np.inf), statistics.median(samples))
        peer = min((ms[x.engine] for x in own if x.is_peer), default=None)
        ours = ms.get(bitfold.BitfoldDirect.title)
        line = {"Model": model, "Threads": str(threads)}
        line["Vs fastest peer"] = f"{peer / ours:.2f}" if peer and ours else ""
        engines = dict.fromkeys(x.engine for x in starts)
        line |= {f"{name}, ms": report.figures([ms.get(name)], "{:.1f}") for name in engines}
        line |= {f"{name}, MiB": report.mebibytes(peaks.get(name)) for name in engines}
        lines.append(line)
    failures = [f"{x.model}: {x.engine} ({x.setting}) failed: {x.error}" for x in starts if x.error]
    table = report.table(list(lines[0]), [list(x.values()) for x in lines]) if lines else ""
    return "\n\n".join([table, LEGEND, "\n".join(f"- {note}" for note in failures + notes)])
