"""The suites `wild` and `hard`: small models of many kinds, quantized with no options."""

import argparse
import json
import math
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bench import report
from bench.datasets import Feed, read_feed
from bench.engines import bitfold
from bench.engines.interface import time_burst
from bench.engines.sessions import openvino_call, ort_call
from bench.files import atomically
from bench.worker import Worker, WorkerError

# The tool of the shared data that writes each suite, and the folder that it is given.
SUITES = {"wild": ("unpack.py", "."), "hard": ("hard_models.py", "hard")}
PEERS = ("ONNX Runtime float", "ONNX Runtime int8", "OpenVINO float")
# A smaller constant is a shape, a scale or the like.
LEAST_WEIGHTS = 16
LEGEND = (
    "SQNRs are in dB, on `test.npz`, for the worst output against the float model in ONNX Runtime."
    " *Weights* are all constants of at least 16 elements. ONNX Runtime's int8 is the faster of"
    " its static and dynamic quantizers, whatever their accuracy."
)

# In a worker, the timed call of the one model that it has loaded.
_call: Callable[[], object] | None = None


@dataclass
class Case:
    """What was measured of one model. Times are by engine, and then by thread count."""

    name: str
    float_sqnr_db: float | None = None
    sqnr_db: float | None = None
    sqnr_in_ort_db: float | None = None
    weight_bytes: tuple[int, int] | None = None
    integer_share: float | None = None
    ms: dict[str, dict[int, float]] = field(default_factory=dict)
    error: str | None = None


def run_suite(args: argparse.Namespace) -> int:
    """Print the table, and return 1 if any model failed."""
    root = args.work.resolve() / "cases"
    tool, target = SUITES[args.suite]
    if not (root / args.suite).is_dir():
        if not (args.shared / "tools" / tool).exists():
            print(f"This suite needs {args.shared}/tools/{tool}; see --shared.", file=sys.stderr)
            return 1
        subprocess.run([sys.executable, args.shared / "tools" / tool, root / target], check=True)
    known = sorted(folder.name for folder in (root / args.suite).iterdir())
    if unknown := sorted(set(args.models or []) - set(known)):
        print(f"--models: no {', '.join(unknown)}; there are {', '.join(known)}", file=sys.stderr)
        return 2

    cases = [Case(name) for name in args.models or known]
    for case in cases:
        print(f"measuring {case.name}", file=sys.stderr)
        folder, out = root / args.suite / case.name, root / "results" / case.name
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir(parents=True)
        try:
            _judge(case, args.bitfold.resolve(), folder, out)
            if args.suite == "wild" and args.rounds:
                _time(case, args, folder, out)
        except (bitfold.BitfoldError, WorkerError) as error:
            case.error = str(error)
    print(_markdown(cases, args.threads))
    if args.json:
        with atomically(args.json) as partial:
            partial.write_text(json.dumps([asdict(case) for case in cases], indent=1) + "\n")
    return int(any(case.error for case in cases))


def _feeds(model: Path, samples: Path) -> list[Feed]:
    """An array with more axes than its input holds a whole feed in each entry."""
    ports = onnx.load(model, load_external_data=False).graph.input
    ranks = {port.name: len(port.type.tensor_type.shape.dim) for port in ports}
    arrays = read_feed(samples)
    return [
        {k: np.asarray(x[i]) if x.ndim > ranks[k] else x[i : i + 1] for k, x in arrays.items()}
        for i in range(len(next(iter(arrays.values()))))
    ]


def _ort_outputs(model: Path, samples: Path) -> list[np.ndarray]:
    call = ort_call(model, 1)
    results = [call(feed) for feed in _feeds(model, samples)]
    return [np.concatenate([np.ravel(x) for x in output]) for output in zip(*results, strict=True)]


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


def _judge(case: Case, binary: Path, folder: Path, out: Path) -> None:
    model, test, quantized = folder / "model.onnx", folder / "test.npz", out / "bitfold.onnx"
    graph = onnx.load(model).graph

    def outputs(path: Path) -> list[np.ndarray]:
        bitfold.run(binary, "run", path, "--input", test, "-o", out / "outputs.npz")
        with np.load(out / "outputs.npz") as archive:
            return [archive[port.name] for port in graph.output]

    with Worker(out / "ort.log") as worker:
        expected = worker.call(_ort_outputs, model, test)
        case.float_sqnr_db = _worst_sqnr(outputs(model), expected)
        bitfold.run(binary, "quantize", model, "--data", folder / "calib.npz", "-o", quantized)
        case.sqnr_db = _worst_sqnr(outputs(quantized), expected)
        before, after = _weights(graph), _weights(onnx.load(quantized).graph)
        case.weight_bytes = sum(x.nbytes for x in before), sum(x.nbytes for x in after)
        matrices = [x for x in after if sum(size > 1 for size in x.shape) > 1] or after
        integers = sum(x.size for x in matrices if x.dtype.kind != "f")
        case.integer_share = integers / max(sum(x.size for x in matrices), 1)
        case.sqnr_in_ort_db = _worst_sqnr(worker.call(_ort_outputs, quantized, test), expected)


class _Reader:
    """The protocol of onnxruntime.quantization.CalibrationDataReader."""

    def __init__(self, feeds: list[Feed]) -> None:
        self._pending = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._pending, None)


def _load(recipe: str, folder: Path, out: Path, threads: int) -> None:
    global _call
    from onnxruntime import quantization as q

    model = folder / "model.onnx"
    feed = _feeds(model, folder / "test.npz")[0]
    path = out / f"{recipe}.onnx" if recipe in ("static", "dynamic") else model
    if not path.exists() and recipe == "dynamic":
        q.quantize_dynamic(model, path, weight_type=q.QuantType.QUInt8)
    elif not path.exists():
        reader = _Reader(_feeds(model, folder / "calib.npz"))
        q.quantize_static(model, path, reader, activation_type=q.QuantType.QUInt8)
    call = openvino_call(path, threads, feed) if recipe == "openvino" else ort_call(path, threads)
    call(feed)
    _call = lambda: call(feed)  # noqa: E731


def _burst(seconds: float) -> float:
    assert _call is not None
    return time_burst(_call, seconds).median_ms


def _time(case: Case, args: argparse.Namespace, folder: Path, out: Path) -> None:
    """In interleaved rounds. A peer that cannot make or load its model has no figure."""
    engines = {"float": PEERS[0], "static": PEERS[1], "dynamic": PEERS[1], "openvino": PEERS[2]}
    command: list[Any] = [args.bitfold.resolve(), "bench", out / "bitfold.onnx", "--no-layers"]
    command += ["--seconds", args.seconds]
    for name, array in _feeds(folder / "model.onnx", folder / "test.npz")[0].items():
        command += ["--shape", f"{name}={','.join(map(str, array.shape))}"] if array.ndim else []
    for threads in args.threads:
        with ExitStack() as stack:
            workers = {}
            for recipe in engines:
                worker = stack.enter_context(Worker(out / f"{recipe}.log"))
                with suppress(WorkerError):
                    worker.call(_load, recipe, folder, out, threads)
                    workers[recipe] = worker
            bursts: dict[str, list[float]] = {recipe: [] for recipe in ("Bitfold", *workers)}
            for _ in range(args.rounds):
                bursts["Bitfold"].append(bitfold.run(*command, "--threads", threads)["median_ms"])
                for recipe, worker in workers.items():
                    bursts[recipe].append(worker.call(_burst, args.seconds))
        for recipe, times in bursts.items():
            best = case.ms.setdefault(engines.get(recipe, recipe), {})
            best[threads] = min(best.get(threads, math.inf), statistics.median(times))


def _markdown(cases: list[Case], threads: list[int]) -> str:
    def cells(case: Case) -> dict[str, str]:
        before, after = case.weight_bytes or (0, 0)
        times = {
            f"{engine}, ms": report.figures(
                [case.ms.get(engine, {}).get(n) for n in threads], "{:.3f}"
            )
            for engine in ("Bitfold", *PEERS)
        }
        return {
            "Model": case.name,
            "Float SQNR": report.figures([case.float_sqnr_db], "{:.0f}"),
            "SQNR": report.figures([case.sqnr_db], "{:.1f}"),
            "In ORT": report.figures([case.sqnr_in_ort_db], "{:.1f}"),
            "Weights, KiB": f"{before / 1024:.0f} to {after / 1024:.0f}" if after else "",
            "Smaller": f"{before / after:.2f}x" if after else "",
            "Integers": report.figures([case.integer_share], "{:.0%}"),
            **times,
        }

    lines = [cells(case) for case in cases]
    notes = [f"- {case.name} failed: {case.error}" for case in cases if case.error]
    notes.append(f"- {report.machine()}; times at {' / '.join(map(str, threads))} threads.")
    table = report.table(list(lines[0]), [list(line.values()) for line in lines])
    return "\n\n".join([table, LEGEND, "\n".join(notes)])
