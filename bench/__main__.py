"""Time Bitfold beside its peers, and print the tables as Markdown."""

import argparse
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from bench import cases, isa, models, report, schemes, start
from bench.engines import all_engines, all_trainers, start_engines, transformer_engines
from bench.engines.bitfold import BitfoldScheme
from bench.engines.interface import Engine
from bench.entries import cross_check, enter, judge
from bench.files import REPOSITORY, write_json
from bench.results import Workload, summarize
from bench.store import Store
from bench.timing import BURST_SECONDS, ROUNDS, race
from bench.worker import WorkerError

EXAMPLES = """examples:
  ./x bench --json results.json
  ./x bench --models resnet18 --engines bitfold-int8,openvino --threads 1 --rounds 3 --no-accuracy
  ./x bench --rounds 0        prepare and score only
  ./x bench --suite schemes --models vgg --rows int8,kmeans4 --no-cross-check
  ./x bench --suite training
  ./x bench --suite wild --models silero_vad
  ./x bench --suite start --models resnet18
  ./x bench --suite shapes
  ./x bench --isa avx2
"""
LAYOUTS = {"engines": report.ENGINES, "schemes": report.SCHEMES, "training": report.TRAINING}
TRAINING_BATCH = 128
# Threads, rounds and seconds, where they are not given. A training step takes seconds.
CALL_TIMING = [1, 2], ROUNDS, BURST_SECONDS
SHORT_TIMING = [1, 2], 5, BURST_SECONDS
STEP_TIMING = [2], 2, 3.0


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(text.split(",")))


def counts(text: str) -> list[int]:
    values = [int(word) for word in _words(text)]
    if min(values) < 1:
        raise argparse.ArgumentTypeError(f"{text} has a count below 1")
    return values


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./x bench",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    engines = ", ".join(engine.name for engine in all_engines(Path()))
    suites = (
        "engines (default): int8 beside the peers'; schemes: each way to compress;"
        " training: a QAT step beside PyTorch's; wild, hard: small models of many kinds;"
        " start: load, first result and memory; shapes: sizes that nothing was tuned for"
    )
    add("--suite", choices=[*LAYOUTS, "start", *cases.SUITES], default="engines", help=suites)
    add("--isa", choices=list(isa.SWITCHES), help="hold every engine to this instruction set")
    add("--models", type=_words, help=f"of {', '.join(models.NAMES)}")
    add(
        "--engines",
        type=_words,
        help=f"of {engines}; bitfold, ort or openvino means both precisions",
    )
    add("--rows", type=_words, help=f"for the schemes: of {', '.join(schemes.row_names())}")
    add("--batches", type=counts, help="keep only these of each model's batch sizes")
    add("--tokens", type=counts, help="the lengths of timed texts (default 128)")
    add("--threads", type=counts, help="thread counts (default 1,2; in training 2)")
    add(
        "--rounds",
        type=int,
        help=f"for each engine (default {ROUNDS}; start and shapes 5, training 2)",
    )
    add("--seconds", type=float, help=f"length of a burst (default {BURST_SECONDS}; in training 3)")
    add("--no-accuracy", action="store_true", help="time only")
    add("--no-cross-check", action="store_true", help="do not score the schemes in ONNX Runtime")
    add("--json", type=Path, metavar="FILE", help="also write every figure of every recipe")
    for option, default, meaning in (
        ("--bitfold", "build/release/bitfold", "the binary"),
        ("--work", ".cache/bench", "where models and predictions are kept"),
        ("--shared", "../shared", "the VGG and the labelled data"),
    ):
        path = REPOSITORY / default
        add(option, type=Path, default=path, metavar="PATH", help=f"{meaning} ({default})")
    return parser


def _parse() -> tuple[argparse.Namespace, dict[str, list[Engine]]]:
    """The arguments, and the engines to run on each model."""
    parser = _parser()
    args = parser.parse_args()

    def chosen(option: str, known: Sequence[str]) -> list[str]:
        given = getattr(args, option) or list(known)
        if unknown := sorted(set(given) - set(known)):
            parser.error(f"--{option}: no {', '.join(unknown)}; there are {', '.join(known)}")
        return given

    defaults = {"training": STEP_TIMING, "start": SHORT_TIMING, "shapes": SHORT_TIMING}.get(
        args.suite, CALL_TIMING
    )
    for option, default in zip(("threads", "rounds", "seconds"), defaults, strict=True):
        if getattr(args, option) is None:
            setattr(args, option, default)
    if args.rounds < 0 or not args.seconds > 0:
        parser.error("--rounds must be at least 0, and --seconds above 0")
    if args.json and (args.json.is_dir() or not os.access(args.json.parent, os.W_OK)):
        parser.error(f"--json: cannot write {args.json}")
    if args.engines if args.suite == "schemes" else args.rows:
        parser.error("--rows goes with --suite schemes, and --engines with engines or training")
    if args.isa and args.suite not in ("engines", "wild", "shapes"):
        parser.error("--isa goes with the suites engines, wild and shapes")
    if args.engines and args.suite in ("start", *cases.SUITES):
        parser.error(f"--suite {args.suite} takes no --engines")

    binary = args.bitfold.resolve()
    if args.suite == "start":
        return args, {
            model: start_engines(binary, model in models.TRANSFORMER_NAMES)
            for model in chosen("models", models.NAMES)
        }
    if args.suite in cases.SUITES:
        return args, {}
    if args.suite == "schemes":
        args.batches = args.batches or [1]
        rows = chosen("rows", schemes.row_names())
        return args, {
            model: [engine for row, engine in schemes.rows_of(model, binary).items() if row in rows]
            for model in chosen("models", schemes.MODELS)
        }
    training = args.suite == "training"
    known = all_trainers(binary) if training else all_engines(binary)
    aliases = {engine: {engine.name, engine.name.split("-")[0]} for engine in known}
    names = set(chosen("engines", sorted(set[str]().union(*aliases.values()))))
    engines = [engine for engine in aliases if aliases[engine] & names]
    engines = [engine for engine in engines if engine.can_be_held or not args.isa]
    kept = {engine.name for engine in engines}
    for_transformers = [engine for engine in transformer_engines(binary) if engine.name in kept]
    return args, {
        model: for_transformers if model in models.TRANSFORMER_NAMES else engines
        for model in chosen("models", ["vgg"] if training else models.NAMES)
    }


def _measure(
    model: models.Model, engines: list[Engine], args: argparse.Namespace
) -> list[Workload]:
    store = Store(args.work.resolve() / "engines")
    scored = model.data.labelled and not args.no_accuracy
    if args.suite == "training":
        model, scored = replace(model, batches=tuple(args.batches or [TRAINING_BATCH])), False
    macs = models.count_macs(model)
    workloads = []
    for batch in model.batches:
        if args.batches and batch not in args.batches:
            continue
        entries = [x for engine in engines for x in enter(store, engine, model, batch, scored)]
        if args.suite == "engines":
            judge(entries)
        if scored and args.suite == "schemes" and not args.no_cross_check:
            for entry in entries:
                if isinstance(entry.engine, BitfoldScheme) and not entry.error:
                    cross_check(store, entry)
        for threads in args.threads:
            timings = {}
            if args.rounds:
                print(f"timing {model.name}, batch {batch}, threads {threads}", file=sys.stderr)
                timings = race(store, entries, threads, args.rounds, args.seconds)
            workloads.append(summarize(entries, timings, threads, macs))
    return workloads


def main() -> int:
    """Return 1 if nothing was measured or Bitfold failed. A peer's failure is only reported."""
    args, fields = _parse()
    if args.isa:
        isa.hold(args.isa)
    if args.suite in cases.SUITES:
        return cases.run_suite(args)
    engines = list(dict.fromkeys(engine for field in fields.values() for engine in field))
    notes = report.conditions(engines, args.rounds, args.seconds)
    shared = args.shared.resolve() if args.shared.is_dir() else None
    if shared is None:
        notes.append(
            f"There is no {args.shared}, so models are calibrated on noise and not scored."
        )
        print(notes[-1], file=sys.stderr)

    workloads, starts = [], []
    for name, field in fields.items():
        if not field:
            continue
        try:
            model = models.obtain(name, shared, args.work.resolve())
        except (models.UnavailableError, WorkerError, OSError) as error:
            notes.append(f"Skipped {name}: {error}.")
            print(notes[-1], file=sys.stderr)
        else:
            for tokens in args.tokens if args.tokens and model.tokens else [model.tokens]:
                if args.suite == "start":
                    starts += start.measure(replace(model, tokens=tokens), field, args)
                else:
                    workloads += _measure(replace(model, tokens=tokens), field, args)

    if args.suite == "start":
        print(start.markdown(starts, notes))
        write_json(args.json, {"notes": notes, "starts": [asdict(x) for x in starts]})
        return int(
            bool(args.rounds and not starts) or any(x.error for x in starts if not x.is_peer)
        )
    print(report.markdown(LAYOUTS[args.suite], workloads, notes))
    write_json(args.json, {"notes": notes, "workloads": [asdict(x) for x in workloads]})
    ours = {engine.name for engine in engines if not engine.is_peer}
    rows = [row for workload in workloads for row in workload.rows if row.engine in ours]
    return int(not workloads or any(recipe.error for row in rows for recipe in row.recipes))


if __name__ == "__main__":
    sys.exit(main())
