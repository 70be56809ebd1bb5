"""The suites `wild`, `hard` and `shapes`: small models, quantized with no options."""

import argparse
import json
import math
import statistics
import subprocess
import sys
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx

from bench import isa, report, shapes
from bench.datasets import Dataset
from bench.engines import bitfold, general
from bench.engines.interface import Engine, Job
from bench.engines.sessions import ort_call
from bench.entries import Entry
from bench.files import write_json
from bench.models import Model
from bench.results import summarize
from bench.store import Store
from bench.timing import race
from bench.worker import Worker, WorkerError

SUITES = ("wild", "hard", "shapes")
# The tool of the shared data that writes a suite, and the folder that it is given.
TOOLS = {"wild": ("unpack.py", "."), "hard": ("hard_models.py", "hard")}
MIN_SQNR_DB = 20
# A smaller constant is a shape, a scale or the like.
LEAST_WEIGHTS = 16
OURS, FASTEST = general.BitfoldGeneral.title, "fastest peer"
LEGEND = (
    "SQNRs are in dB, on `test.npz`, for the worst output against the float model in ONNX Runtime."
    " *Weights* are all constants of at least 16 elements. Ratios above 1 favour Bitfold."
)


class _Samples(Dataset):
    @property
    def calibration(self) -> Path:
        return self.folder / "calib.npz"

    @property
    def scored(self) -> Path:
        return self.folder / "test.npz"


@dataclass
class Case:
    """What was measured of one model. Times and ratios are by engine, and then by thread count."""

    name: str
    float_sqnr_db: float | None = None
    sqnr_db: float | None = None
    sqnr_in_ort_db: float | None = None
    weight_bytes: tuple[int, int] | None = None
    integer_share: float | None = None
    ms: dict[str, dict[int, float]] = field(default_factory=dict)
    ratios: dict[str, dict[int, float]] = field(default_factory=dict)
    fastest_peers: dict[int, str] = field(default_factory=dict)
    # By engine and recipe: the SQNR, or why there is none.
    peers: dict[str, float | str] = field(default_factory=dict)
    error: str | None = None


def run_suite(args: argparse.Namespace) -> int:
    """Print the tables, and return 1 if any model failed."""
    root = args.work.resolve() / "cases"
    sweep = {shape.name: shape for shape in shapes.sweep()} if args.suite == "shapes" else {}
    for name, shape in sweep.items():
        shapes.write(shape, root / args.suite / name)
    if not (root / args.suite).is_dir():
        tool, target = TOOLS[args.suite]
        if not (args.shared / "tools" / tool).exists():
            print(f"This suite needs {args.shared}/tools/{tool}; see --shared.", file=sys.stderr)
            return 1
        subprocess.run([sys.executable, args.shared / "tools" / tool, root / target], check=True)
    known = list(sweep) or sorted(folder.name for folder in (root / args.suite).iterdir())
    if unknown := sorted(set(args.models or []) - set(known)):
        print(f"--models: no {', '.join(unknown)}; there are {', '.join(known)}", file=sys.stderr)
        return 2

    store, cases = Store(root / "engines"), []
    for name in args.models or known:
        print(f"measuring {name}", file=sys.stderr)
        folder = root / args.suite / name
        model = Model(name, folder / "model.onnx", _Samples(folder))
        cases.append(_measure(store, model, sweep.get(name), args))
    print(_markdown(cases, args))
    write_json(args.json, [asdict(case) for case in cases])
    return int(any(case.error for case in cases))


def _needs_accuracy(args: argparse.Namespace) -> bool:
    """The sweep compares kernels, so any int8 will do there unless it may saturate."""
    return args.suite == "wild" or bool(args.isa)


def _measure(
    store: Store, model: Model, shape: shapes.Shape | None, args: argparse.Namespace
) -> Case:
    case, binary = Case(model.name), args.bitfold.resolve()
    engine = general.BitfoldGeneral(binary)
    ours = Entry(engine, Job(model, engine.recipes[0], shape.batch if shape else 1))
    try:
        ours.files = store.files(engine, ours.job)
        out = store.folder(engine, ours.job)
        if not (out / "case.json").exists():
            _judge(case, binary, model.data.folder, ours.files[0], out)
            write_json(out / "case.json", asdict(case))
        case = Case(**json.loads((out / "case.json").read_text()))
        if args.suite != "hard":
            with np.load(out / "expected.npz") as archive:
                expected = list(archive.values()) if _needs_accuracy(args) else None
            peers = _peers(shape, with_float=expected is not None)
            _time(case, store, [ours, *_enter(case, store, peers, ours.job, expected)], args)
    except (bitfold.BitfoldError, WorkerError) as error:
        case.error = str(error)
    return case


def _peers(shape: shapes.Shape | None, with_float: bool) -> list[Engine]:
    recipes = [general.PER_CHANNEL]
    recipes += [general.DYNAMIC] if shape is None or shape.kind == "encoder" else []
    recipes += [] if shape else [general.PER_TENSOR]
    peers = [general.OrtGeneralInt8(*recipes), general.OpenVinoGeneralInt8()]
    peers += [general.OrtGeneralFloat(), general.OpenVinoGeneralFloat()] if with_float else []
    return [engine for engine in peers if engine.can_be_held or not isa.held()]


def _enter(
    case: Case, store: Store, peers: list[Engine], like: Job, expected: list[np.ndarray] | None
) -> list[Entry]:
    """The recipes that work and, given `expected`, keep the SQNR. A failure is cached too."""
    entries = []
    for engine, recipe in ((x, recipe) for x in peers for recipe in x.active_recipes()):
        job, label = replace(like, recipe=recipe), f"{engine.title} ({recipe.name})"
        failure = store.fresh_folder(engine, job) / f"failed-{isa.held() or 'native'}.txt"
        if failure.exists():
            case.peers[label] = failure.read_text()
            continue
        try:
            entry = Entry(engine, job, store.files(engine, job))
            if expected is not None:
                ends = np.cumsum([x.size for x in expected])[:-1]
                sqnr = _worst_sqnr(np.split(store.logits(engine, job), ends), expected)
                case.peers[label], entry.in_budget = sqnr, sqnr >= MIN_SQNR_DB
        except (WorkerError, ValueError) as error:
            case.peers[label] = str(error)
            failure.write_text(str(error))
        else:
            entries += [entry] if entry.counts else []
    return entries


def _ort_outputs(model: Path, samples: Path) -> list[np.ndarray]:
    return general.outputs(ort_call(model, 1), general.feeds(model, samples))


def _worst_sqnr(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    def sqnr(ours: np.ndarray, exact: np.ndarray) -> float:
        signal = max(np.square(exact, dtype=np.float64).sum(), 1e-200)
        noise = np.square(ours.ravel().astype(np.float64) - exact).sum()
        return 10 * float(np.log10(signal / max(noise, signal * 1e-20)))

    return float(np.min([sqnr(*pair) for pair in zip(actual, expected, strict=True)]))


def _weights(graph: onnx.GraphProto) -> list[np.ndarray]:
    """Also those of Constant nodes and of subgraphs."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    tensors = [*graph.initializer, *(x.t for x in attributes if x.HasField("t"))]
    own = [onnx.numpy_helper.to_array(x) for x in tensors if math.prod(x.dims) >= LEAST_WEIGHTS]
    return own + [array for x in attributes if x.HasField("g") for array in _weights(x.g)]


def _judge(case: Case, binary: Path, folder: Path, quantized: Path, out: Path) -> None:
    model, test = folder / "model.onnx", folder / "test.npz"
    graph = onnx.load(model).graph

    def outputs(path: Path) -> list[np.ndarray]:
        bitfold.run(binary, "run", path, "--input", test, "-o", out / "outputs.npz")
        with np.load(out / "outputs.npz") as archive:
            return [archive[port.name] for port in graph.output]

    with Worker(out / "ort.log") as worker:
        expected = worker.call(_ort_outputs, model, test)
        case.float_sqnr_db = _worst_sqnr(outputs(model), expected)
        np.savez(out / "expected.npz", *expected)
        case.sqnr_db = _worst_sqnr(outputs(quantized), expected)
        before, after = _weights(graph), _weights(onnx.load(quantized).graph)
        case.weight_bytes = sum(x.nbytes for x in before), sum(x.nbytes for x in after)
        matrices = [x for x in after if sum(size > 1 for size in x.shape) > 1] or after
        integers = sum(x.size for x in matrices if x.dtype.kind != "f")
        case.integer_share = integers / max(sum(x.size for x in matrices), 1)
        case.sqnr_in_ort_db = _worst_sqnr(worker.call(_ort_outputs, quantized, test), expected)


def _time(case: Case, store: Store, entries: list[Entry], args: argparse.Namespace) -> None:
    for threads in args.threads if args.rounds else []:
        timings = race(store, entries, threads, args.rounds, args.seconds)
        if error := timings[entries[0]].error:
            raise WorkerError(error)
        workload = summarize(entries, timings, threads, 0)
        ours = workload.rows[0]
        for row in workload.rows:
            if row.median_ms and ours.median_ms:
                case.ms.setdefault(row.title, {})[threads] = row.median_ms
                case.ratios.setdefault(row.title, {})[threads] = row.median_ms / ours.median_ms
            case.peers |= {f"{row.title} ({x.name})": x.error for x in row.recipes if x.error}
        if workload.fastest_peer and ours.speed_vs_fastest_peer:
            case.ratios.setdefault(FASTEST, {})[threads] = ours.speed_vs_fastest_peer
            case.fastest_peers[threads] = workload.fastest_peer


def _accuracy_cells(case: Case) -> dict[str, str]:
    before, after = case.weight_bytes or (0, 0)
    return {
        "Model": case.name,
        "Float SQNR": report.figures([case.float_sqnr_db], "{:.0f}"),
        "SQNR": report.figures([case.sqnr_db], "{:.1f}"),
        "In ORT": report.figures([case.sqnr_in_ort_db], "{:.1f}"),
        "Weights, KiB": f"{before / 1024:.0f} to {after / 1024:.0f}" if after else "",
        "Smaller": f"{before / after:.2f}x" if after else "",
        "Integers": report.figures([case.integer_share], "{:.0%}"),
    }


def _speed_table(cases: list[Case], threads: list[int]) -> str:
    def cell(by_threads: dict[int, float], style: str = "{:.2f}") -> str:
        return report.figures([by_threads.get(n) for n in threads], style)

    def mean(peer: str) -> str:
        known = [case.ratios.get(peer, {}) for case in cases]
        columns = {n: [x[n] for x in known if n in x] for n in threads}
        return cell({n: statistics.geometric_mean(x) for n, x in columns.items() if x})

    peers = [FASTEST, *sorted({name for case in cases for name in case.ms} - {OURS})]
    lines = [
        [
            case.name,
            cell(case.ms.get(OURS, {}), "{:.3f}"),
            *(cell(case.ratios.get(peer, {})) for peer in peers),
            " / ".join(dict.fromkeys(case.fastest_peers.values())),
        ]
        for case in cases
    ]
    lines.append(["Geometric mean", "", *map(mean, peers), ""])
    return report.table(["Model", "ms", *(f"Vs {peer}" for peer in peers), "Fastest peer"], lines)


def _markdown(cases: list[Case], args: argparse.Namespace) -> str:
    lines = [_accuracy_cells(case) for case in cases]
    tables = [report.table(list(lines[0]), [list(line.values()) for line in lines])]
    notes = [f"{case.name} failed: {case.error}" for case in cases if case.error]
    for case in cases:
        if failed := [name for name, result in case.peers.items() if isinstance(result, str)]:
            notes.append(f"On {case.name} these failed: {', '.join(failed)}.")
    if any(case.ms for case in cases):
        tables.append(_speed_table(cases, args.threads))
        rule = f"if it keeps {MIN_SQNR_DB} dB" if _needs_accuracy(args) else "whatever its accuracy"
        notes.append(f"A peer's recipe counts {rule}.")
    notes += [isa.NOTE] if args.isa else []
    notes.append(f"{report.machine()}; times at {' / '.join(map(str, args.threads))} threads.")
    return "\n\n".join([*tables, LEGEND, "\n".join(f"- {note}" for note in notes)])
