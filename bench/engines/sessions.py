"""ONNX Runtime and OpenVINO as functions of named inputs, for models that have several."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.datasets import Feed

Call = Callable[[Feed], list[np.ndarray]]


def _ort_session(path: Path, threads: int, cache: Path | None) -> Any:
    """`cache` keeps the optimized graph, which later starts quickest and in the least memory."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if cache and cache.exists():
        path = cache
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False
    elif cache:
        options.optimized_model_filepath = str(cache)
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def ort_call(path: Path, threads: int, cache: Path | None = None) -> Call:
    session = _ort_session(path, threads, cache)
    return lambda feed: session.run(None, feed)


def ort_repeat(path: Path, threads: int, feed: Feed) -> Callable[[], object]:
    """A call on bound buffers, which spares a tiny model most of Python's overhead."""
    session = _ort_session(path, threads, None)
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for port in session.get_outputs():
        binding.bind_output(port.name)
    return lambda: session.run_with_iobinding(binding)


def _openvino_request(
    path: Path, threads: int, like: Feed, precision: str | None, cache: Path | None
) -> Any:
    """Compiled for the shapes of `like`. With no precision it takes bf16 where the CPU has it.

    `cache` is a folder for the compiled model, which later calls import.
    """
    import openvino as ov

    core = ov.Core()
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    if precision:
        config["INFERENCE_PRECISION_HINT"] = precision
    source = cache / "model.xml" if cache else None
    if not (source and source.exists()):
        model = core.read_model(path)
        model.reshape({name: ov.PartialShape(array.shape) for name, array in like.items()})
        if source:
            source.parent.mkdir(parents=True, exist_ok=True)
            ov.save_model(model, source, compress_to_fp16=False)
    if cache:
        config["CACHE_DIR"] = str(cache)
    # Given a path, it looks in the cache without reading the model.
    return core.compile_model(source or model, "CPU", config).create_infer_request()


def openvino_call(
    path: Path, threads: int, like: Feed, precision: str | None = "f32", cache: Path | None = None
) -> Call:
    request = _openvino_request(path, threads, like, precision, cache)
    return lambda feed: list(request.infer(feed, share_inputs=True).values())


def openvino_repeat(
    path: Path, threads: int, feed: Feed, precision: str | None
) -> Callable[[], object]:
    """A call on the request's own tensors."""
    request = _openvino_request(path, threads, feed, precision, None)
    request.infer(feed)
    return lambda: request.infer(share_outputs=True)
