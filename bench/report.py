"""The results as Markdown."""

import contextlib
import os
import platform
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError
from pathlib import Path

from bench import isa
from bench.engines.interface import Engine
from bench.models import TRANSFORMER_NAMES
from bench.results import Row, Workload


@dataclass(frozen=True)
class Layout:
    """`cells` makes an engine's line, by heading, from its row at each thread count."""

    cells: Callable[[list[Row]], dict[str, str]]
    legend: str


def markdown(layout: Layout, workloads: list[Workload], notes: list[str]) -> str:
    """A table for each model and batch size, with a figure in each cell per thread count."""
    groups: dict[tuple[str, int], list[Workload]] = {}
    for workload in workloads:
        groups.setdefault((workload.model, workload.batch), []).append(workload)
    sections = [_section(layout, group) for group in groups.values()]
    return "\n\n".join([*sections, layout.legend, "\n".join(f"- {note}" for note in notes)])


def machine() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    held = f", held to {isa.held()}" if isa.held() else ""
    return f"{cpu[1] if cpu else platform.machine()}, {len(os.sched_getaffinity(0))} cores{held}"


def conditions(engines: list[Engine], rounds: int, seconds: float) -> list[str]:
    """The notes that say where and how the engines were timed."""
    versions = []
    for engine in engines:
        # A missing engine is reported in its own row.
        with contextlib.suppress(PackageNotFoundError, FileNotFoundError):
            versions.append(engine.version())
    return [
        f"{machine()}; {rounds} rounds of {seconds} s.",
        f"Versions: {', '.join(dict.fromkeys(versions)) or 'none'}.",
        *(engine.caveat for engine in engines if engine.caveat),
        *([isa.NOTE] if isa.held() else []),
    ]


def _section(layout: Layout, group: list[Workload]) -> str:
    first = group[0]
    threads = " / ".join(str(workload.threads) for workload in group)
    engines = [list(rows) for rows in zip(*(workload.rows for workload in group), strict=True)]
    lines = [layout.cells(rows) for rows in engines]
    header = [f"ms ({threads} threads)" if heading == "ms" else heading for heading in lines[0]]
    failures = dict.fromkeys(
        f"- {row.title} ({recipe.name}) failed: {recipe.error}"
        for rows in engines
        for row in rows
        for recipe in row.recipes
        if recipe.error
    )
    title = f"### {first.model}, batch {first.batch} ({first.macs / 1e9:.2f} GMAC)"
    parts = [title, table(header, [list(line.values()) for line in lines]), "\n".join(failures)]
    if layout is ENGINES and any(workload.fastest_peer for workload in group):
        peers = dict.fromkeys(workload.fastest_peer or "none" for workload in group)
        parts.append(f"Fastest peer that counts: {' / '.join(peers)}.")
    if first.model.split(",")[0] in TRANSFORMER_NAMES:
        parts.append(_recipe_table(engines))
    return "\n\n".join(part for part in parts if part)


def _recipe_table(engines: list[list[Row]]) -> str:
    """Every recipe by itself, for models on which the fastest is seldom the most accurate."""
    lines = []
    for rows in engines:
        for results in zip(*(row.recipes for row in rows), strict=True):
            score = results[0].score
            times = [statistics.median(x.rounds_ms) if x.rounds_ms else None for x in results]
            scores = [score.accuracy, score.agreement, score.sqnr_db] if score else [None] * 3
            cells = [figures(times, "{:.2f}"), *(figures([x], "{:.2f}") for x in scores)]
            lines.append([rows[0].title, results[0].name, *cells])
    return table(["Engine", "Recipe", "ms", "Accuracy", "Agreement", "SQNR, dB"], lines)


def _engine_cells(rows: list[Row]) -> dict[str, str]:
    first, score = rows[0], rows[0].score
    fastest = dict.fromkeys(row.fastest_recipe for row in rows if row.fastest_recipe)
    return {
        "Engine": first.title,
        "ms": _latencies(rows),
        "Vs fastest peer": figures([row.speed_vs_fastest_peer for row in rows], "{:.2f}"),
        "In budget": {True: "yes", False: "no", None: ""}[first.in_budget],
        "Vs ORT": figures([row.speed_vs_baseline for row in rows], "{:.2f}"),
        "% of int8 peak": figures([row.share_of_int8_peak for row in rows], "{:.0%}"),
        "MiB": mebibytes(first.bytes),
        "Accuracy": f"{score.accuracy:.2f}" if score else "",
        "Agreement": f"{score.agreement:.2f}" if score else "",
        "Fastest recipe": " / ".join(fastest),
        "Best-agreeing recipe": first.closest_recipe or "",
    }


def _scheme_cells(rows: list[Row]) -> dict[str, str]:
    first, (recipe,) = rows[0], rows[0].recipes
    score, in_ort = recipe.score, recipe.score_in_ort
    return {
        "Scheme": first.title,
        "MiB": mebibytes(recipe.bytes),
        "Accuracy": f"{score.accuracy:.2f}" if score else "",
        "Points lost": f"{score.drop:z.2f}" if score else "",
        "Agreement": f"{score.agreement:.2f}" if score else "",
        "Accuracy in ORT": f"{in_ort.accuracy:.2f}" if in_ort else "",
        "ms": _latencies(rows),
        "Vs int8": figures([row.speed_vs_baseline for row in rows], "{:.2f}"),
        "Peak MiB": mebibytes(float((first.details or {}).get("peak_rss_bytes", 0))),
        "Seconds to quantize": figures([recipe.seconds_to_make], "{:.0f}"),
    }


def _training_cells(rows: list[Row]) -> dict[str, str]:
    first = rows[0]
    return {
        "Step": first.title,
        "Precision": str((first.details or {}).get("precision", "")),
        "ms": _latencies(rows),
        "Vs PyTorch's QAT": figures([row.speed_vs_baseline for row in rows], "{:.2f}"),
    }


def _latency_cells(rows: list[Row]) -> dict[str, str]:
    cells = _engine_cells(rows)
    return {heading: cells[heading] for heading in ("Engine", "ms", "Vs fastest peer", "MiB")}


ENGINES = Layout(
    _engine_cells,
    "Speeds are ratios, and above 1 is faster. A peer's recipe counts only inside the budget: 0.5"
    " points, or on ImageNet an agreement within 1 point of Bitfold's. *Vs ORT* compares int8 with"
    " ONNX Runtime's int8 and float with its float. Latency and size are those of an engine's"
    " fastest recipe that counts, if one does; accuracy and agreement with float are those of its"
    " best-agreeing one.",
)
SCHEMES = Layout(
    _scheme_cells,
    "*Vs int8* is the speed over that of Bitfold's static int8, and above 1 is faster. *Accuracy in"
    " ORT* is that of the same file in stock ONNX Runtime. The seconds include verification.",
)
TRAINING = Layout(
    _training_cells,
    "A step is the forward pass, the backward pass and the optimizer. Speeds are ratios, and above"
    " 1 is faster. PyTorch's QAT runs in bf16 only with a cast before each fake-quantizer.",
)
LATENCY = Layout(
    _latency_cells,
    "Speeds are ratios, and above 1 is faster. Every row but the first runs the unpruned model.",
)


def _latencies(rows: list[Row]) -> str:
    failed = any(recipe.error for row in rows for recipe in row.recipes)
    return figures([row.median_ms for row in rows], "{:.2f}") or ("failed" if failed else "")


def mebibytes(count: float | None) -> str:
    return f"{count / 2**20:.2f}" if count else ""


def figures(values: list[float | None], style: str) -> str:
    if all(value is None for value in values):
        return ""
    return " / ".join("-" if value is None else style.format(value) for value in values)


def table(header: list[str], lines: list[list[str]]) -> str:
    """Padded to read well in a terminal, and without the columns that are empty."""
    columns = [column for column in zip(header, *lines, strict=True) if any(column[1:])]
    padded = []
    for column in columns:
        width = max(len(cell) for cell in column)
        padded.append([cell.ljust(width) for cell in (column[0], "-" * width, *column[1:])])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in zip(*padded, strict=True))
