"""ONNX Runtime and OpenVINO as functions of named inputs, for models that have several."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.datasets import Feed

Call = Callable[[Feed], list[np.ndarray]]


def ort_call(path: Path, threads: int) -> Call:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def openvino_call(path: Path, threads: int, like: Feed, precision: str | None = "f32") -> Call:
    """Compiled for the shapes of `like`. With no precision it takes bf16 where the CPU has it."""
    import openvino as ov

    core = ov.Core()
    model = core.read_model(path)
    model.reshape({name: ov.PartialShape(array.shape) for name, array in like.items()})
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    if precision:
        config["INFERENCE_PRECISION_HINT"] = precision
    request = core.compile_model(model, "CPU", config).create_infer_request()
    return lambda feed: list(request.infer(feed, share_inputs=True).values())
