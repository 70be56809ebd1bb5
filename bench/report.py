"""The results as Markdown."""

from bench.results import Row, Workload

LEGEND = (
    "Speeds are ratios, and above 1 is faster. *Vs ORT* compares int8 with ONNX Runtime's int8 and"
    " float with its float. Latency and size are those of an engine's fastest recipe; accuracy and"
    " agreement with float are those of its best-agreeing one."
)


def markdown(workloads: list[Workload], notes: list[str]) -> str:
    """A table for each model and batch size, with a figure in each cell per thread count."""
    groups: dict[tuple[str, int], list[Workload]] = {}
    for workload in workloads:
        groups.setdefault((workload.model, workload.batch), []).append(workload)
    sections = [_section(group) for group in groups.values()]
    return "\n\n".join([*sections, LEGEND, "\n".join(f"- {note}" for note in notes)])


def _section(group: list[Workload]) -> str:
    first = group[0]
    threads = " / ".join(str(workload.threads) for workload in group)
    header = ["Engine", f"ms ({threads} threads)", "Vs fastest peer", "Vs ORT", "% of int8 peak"]
    header += ["MiB", "Accuracy", "Agreement", "Fastest recipe", "Best-agreeing recipe"]
    engines = [list(rows) for rows in zip(*(workload.rows for workload in group), strict=True)]
    failures = dict.fromkeys(
        f"- {row.title} ({recipe.name}) failed: {recipe.error}"
        for rows in engines
        for row in rows
        for recipe in row.recipes
        if recipe.error
    )
    title = f"### {first.model}, batch {first.batch} ({first.macs / 1e9:.2f} GMAC)"
    parts = [title, _table(header, [_cells(rows) for rows in engines]), "\n".join(failures)]
    return "\n\n".join(part for part in parts if part)


def _cells(rows: list[Row]) -> list[str]:
    """One engine's line, from its row at each thread count."""
    first, score = rows[0], rows[0].score
    failed = any(recipe.error for row in rows for recipe in row.recipes)
    return [
        first.title,
        _figures([row.median_ms for row in rows], "{:.2f}") or ("failed" if failed else ""),
        _figures([row.speed_vs_fastest_peer for row in rows], "{:.2f}"),
        _figures([row.speed_vs_baseline for row in rows], "{:.2f}"),
        _figures([row.share_of_int8_peak for row in rows], "{:.0%}"),
        f"{first.bytes / 2**20:.2f}" if first.bytes else "",
        f"{score.accuracy:.2f}" if score else "",
        f"{score.agreement:.2f}" if score else "",
        " / ".join(dict.fromkeys(row.fastest_recipe for row in rows if row.fastest_recipe)),
        first.closest_recipe or "",
    ]


def _figures(values: list[float | None], style: str) -> str:
    if all(value is None for value in values):
        return ""
    return " / ".join("-" if value is None else style.format(value) for value in values)


def _table(header: list[str], lines: list[list[str]]) -> str:
    """Padded to read well in a terminal, and without the columns that are empty."""
    columns = [column for column in zip(header, *lines, strict=True) if any(column[1:])]
    padded = []
    for column in columns:
        width = max(len(cell) for cell in column)
        padded.append([cell.ljust(width) for cell in (column[0], "-" * width, *column[1:])])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in zip(*padded, strict=True))
