"""Compress the CIFAR-10 VGG by every method, and print sizes and accuracies as Markdown."""

import argparse
import os
import sys
from pathlib import Path

import onnx

from bench import datasets, models, report
from bench.engines.bitfold import BitfoldError
from bench.files import REPOSITORY
from bench.reproduce.methods import FASTEST, METHODS, Method
from bench.reproduce.study import Run, Scores, Study
from bench.timing import ROUNDS
from bench.worker import WorkerError

EXAMPLES = f"""examples:
  ./x reproduce cifar-10-batches-bin vgg_cifar10.onnx
  ./x reproduce cifar-10-batches-bin vgg_cifar10.onnx --rows float textbook2 codebook2
  ./x reproduce cifar-10-batches-bin vgg_cifar10.onnx --rows {FASTEST.name} --time

All rows take over an hour. Each is kept when it is done, and the table shows all that are kept.
"""
HEADER = (
    "Method",
    "Options",
    "MiB",
    "Accuracy",
    "Points lost",
    "On the unseen half",
    "Agreement",
    "SQNR, dB",
    "Epochs",
    "Minutes",
)
LEGEND = (
    "Scores are on all test images, against the float model in ONNX Runtime. `quantize` verifies"
    " on their first half; *On the unseen half* is the points lost on the second."
)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./x reproduce",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    names = [method.name for method in METHODS]
    add("cifar", type=Path, metavar="CIFAR_DIR", help="the official cifar-10-batches-bin folder")
    add("model", type=Path, metavar="MODEL", help="the float ONNX model")
    rows = f"make only these, in this order, or with no name none; of {', '.join(names)}"
    add("--rows", nargs="*", choices=names, default=names, metavar="NAME", help=rows)
    add("--fresh", action="store_true", help="make the rows again even if they are kept")
    add("--time", action="store_true", help=f"time {FASTEST.name} beside the peers' int8")
    rounds = "for --time (default %(default)s); 0 only prepares the peers"
    add("--rounds", type=int, default=ROUNDS, metavar="N", help=rounds)
    for option, default, meaning in (
        ("--bitfold", "build/release/bitfold", "the binary"),
        ("--work", ".cache/reproduce", "where rows and their models are kept"),
    ):
        path = REPOSITORY / default
        add(option, type=Path, default=path, metavar="PATH", help=f"{meaning} ({default})")
    args = parser.parse_args()
    if args.rounds < 0:
        parser.error("--rounds must be at least 0")
    if not (args.bitfold.is_file() and os.access(args.bitfold, os.X_OK)):
        parser.error(f"--bitfold: {args.bitfold} is not a program")
    if problem := _cifar_problem(args.cifar) or _model_problem(args.model):
        parser.error(problem)
    return args


def _cifar_problem(folder: Path) -> str | None:
    for path in (folder / name for name in datasets.CIFAR_FILES):
        if not path.is_file():
            return f"there is no {path}; CIFAR_DIR is the unpacked cifar-10-binary.tar.gz"
        records, rest = divmod(path.stat().st_size, datasets.CIFAR_RECORD_BYTES)
        if rest or records < 2:
            return f"{path} is cut short, or is not a batch of CIFAR-10"
    return None


def _model_problem(path: Path) -> str | None:
    try:
        onnx.checker.check_model(path)
    except (OSError, RuntimeError, onnx.checker.ValidationError) as error:
        return f"cannot read {path}: {error}"
    graph = onnx.load(path).graph
    ports = [port.name for port in (*graph.input, *graph.output)]
    if ports != [datasets.INPUT, models.OUTPUT]:
        return f"{path} must lead from '{datasets.INPUT}' to '{models.OUTPUT}', but has {ports}"
    return None


def _cells(method: Method, run: Run, scores: Scores | None) -> list[str]:
    measured = ["", "over budget", "", "", "", ""]
    if scores:
        whole = scores.whole
        measured = [report.mebibytes(run.bytes), f"{whole.accuracy:.2f}"]
        measured += f"{whole.drop:z.2f}", f"{scores.unseen.drop:z.2f}"
        measured += f"{whole.agreement:.2f}", f"{whole.sqnr_db:z.1f}"
        if method.peer and not method.peer.is_quantized:
            measured[2:] = [""] * 4
    return [
        method.title,
        f"`{method.options}`" if method.options else "",
        *measured,
        "" if run.epochs is None else f"{run.epochs:.3g}",
        "" if run.seconds is None else f"{run.seconds / 60:.1f}",
    ]


def _markdown(study: Study, failures: dict[Method, str]) -> str:
    lines, missing = [], []
    notes = [f"`{method.name}` failed: {reason}" for method, reason in failures.items()]
    stale: dict[str, list[str]] = {}
    for method in (method for method in METHODS if method not in failures):
        run = study.kept(method)
        if run is None:
            missing.append(method.name)
            continue
        lines.append(_cells(method, run, None if run.over_budget else study.scores(method)))
        if run.over_budget:
            notes.append(f"`{method.name}` exited with 3: {run.over_budget}")
        if study.is_stale(method, run):
            stale.setdefault(run.version, []).append(method.name)
    for version, names in stale.items():
        notes.append(f"Made by another version ({version}), until `--fresh`: {', '.join(names)}.")
    if missing:
        notes.append(f"Not made yet: {', '.join(missing)}.")
    listed = "\n".join(f"- {note}" for note in (f"{report.machine()}.", *notes))
    parts = report.table(list(HEADER), lines), LEGEND, listed, study.kept_timing(FASTEST)
    return "\n\n".join(part for part in parts if part)


def main() -> int:
    """Return 1 if a row failed. One that misses its budget is a result."""
    args = _parse()
    study = Study(*(path.resolve() for path in (args.cifar, args.model, args.bitfold, args.work)))
    by_name = {method.name: method for method in METHODS}
    failures = {}
    for method in (by_name[name] for name in dict.fromkeys(args.rows)):
        if args.fresh:
            study.forget(method)
        try:
            run = study.kept(method) or study.make(method)
            if not run.over_budget:
                study.scores(method)
        except (BitfoldError, WorkerError) as error:
            failures[method] = str(error)
    if args.time:
        fastest = study.kept(FASTEST)
        if args.rounds and (fastest is None or fastest.over_budget):
            failures.setdefault(FASTEST, "it has no model to time")
        else:
            study.time_beside_peers(FASTEST, args.rounds)
    print(_markdown(study, failures))
    return int(bool(failures))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("interrupted; the same command goes on from here")
