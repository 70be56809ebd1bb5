"""The rows of `--suite schemes`: each way to compress a model, and the peers' 4-bit weights."""

from pathlib import Path

from bench.engines.bitfold import BitfoldScheme
from bench.engines.interface import Engine
from bench.engines.openvino import OpenVinoInt4
from bench.engines.ort import OrtInt4

MODELS = ("vgg", "resnet18", "resnet50")

VGG_OPTIONS = {
    "int8": "--scheme static",
    "fp16": "--scheme fp16",
    "dynamic": "--scheme dynamic",
    "weight-only8": "--scheme weight-only --bits 8",
    "kmeans8": "--scheme kmeans --bits 8",
    "kmeans4": "--scheme kmeans --bits 4",
    "kmeans2": "--scheme kmeans --bits 2 --no-budget",
    "static4": "--scheme static --bits 4",
    "goal-size": "--goal size",
}


def rows_of(model: str, binary: Path) -> dict[str, Engine]:
    """By the names that --rows takes, in the order of the table."""
    if model == "vgg":
        return {
            row: BitfoldScheme(binary, row, options, baseline="scheme-int8")
            for row, options in VGG_OPTIONS.items()
        }
    int8 = BitfoldScheme(binary, "int8", VGG_OPTIONS["int8"], baseline="scheme-int8")
    options = "--scheme kmeans --bits 4 --no-budget"
    return {
        "int8": int8,
        "kmeans4": BitfoldScheme(binary, "kmeans4", options, baseline=int8.name),
        "ort4": OrtInt4(),
        "nncf4": OpenVinoInt4(),
    }


def row_names() -> list[str]:
    return list(dict.fromkeys(row for model in MODELS for row in rows_of(model, Path())))
