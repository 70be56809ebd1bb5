"""Holds the engines to an older instruction set, through variables that workers inherit."""

import os

SWITCHES = {"avx2": {"BITFOLD_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}}
NOTE = "ONNX Runtime, LiteRT and ncnn are left out: the benchmark has no switch that holds them."
_HELD = "BITFOLD_BENCH_ISA"


def hold(name: str) -> None:
    os.environ.update({_HELD: name, **SWITCHES[name]})


def held() -> str | None:
    return os.environ.get(_HELD)


def release() -> None:
    """For this process and its children."""
    if name := os.environ.pop(_HELD, None):
        for variable in SWITCHES[name]:
            del os.environ[variable]
