"""The engines for models of any kind, with any number of inputs and outputs."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from bench.datasets import Feed, read_feed
from bench.engines.bitfold import BitfoldInt8
from bench.engines.interface import Engine, Job, Measurement, Recipe, Runner, time_burst
from bench.engines.openvino import SEVEN_BITS, OpenVino, OpenVinoFloat, quantize_with_nncf
from bench.engines.ort import OrtFloat, OrtInt8
from bench.engines.sessions import Call, openvino_call, openvino_repeat, ort_call, ort_repeat

PER_TENSOR = Recipe("static")
PER_CHANNEL = Recipe("static-per-channel")
DYNAMIC = Recipe("dynamic")
NNCF = Recipe("nncf")
PER_CHANNEL_OPSET = 13


def feeds(model: Path, samples: Path) -> list[Feed]:
    """An array with more axes than its input holds a whole feed in each entry."""
    ports = onnx.load(model, load_external_data=False).graph.input
    ranks = {port.name: len(port.type.tensor_type.shape.dim) for port in ports}
    arrays = read_feed(samples)
    return [
        {k: np.asarray(x[i]) if x.ndim > ranks[k] else x[i : i + 1] for k, x in arrays.items()}
        for i in range(len(next(iter(arrays.values()))))
    ]


def outputs(call: Call, samples: list[Feed]) -> list[np.ndarray]:
    """Each output, flattened over all samples."""
    results = [call(feed) for feed in samples]
    return [np.concatenate([np.ravel(x) for x in output]) for output in zip(*results, strict=True)]


def _timed_feed(job: Job) -> Feed:
    first = feeds(job.model.path, job.model.data.scored)[: job.batch]
    if job.batch == 1:
        return first[0]
    return {name: np.concatenate([feed[name] for feed in first]) for name in first[0]}


class _Calls(Runner):
    """Given a feed, `compile_for` makes a call for its shapes, and `bind` one that repeats it."""

    def __init__(
        self,
        job: Job,
        compile_for: Callable[[Feed], Call],
        bind: Callable[[Feed], Callable[[], object]],
    ) -> None:
        self._model, self._compile_for, self._bind = job.model.path, compile_for, bind
        self._timed = _timed_feed(job)
        self._repeat: Callable[[], object] | None = None

    def predict(self, samples: Path) -> np.ndarray:
        """All outputs, end to end."""
        singles = feeds(self._model, samples)
        return np.concatenate(outputs(self._compile_for(singles[0]), singles))

    def measure(self, seconds: float) -> Measurement:
        if self._repeat is None:
            self._repeat = self._bind(self._timed)
            self._repeat()
        return time_burst(self._repeat, seconds)


def _in_openvino(job: Job, path: Path, threads: int, precision: str | None) -> Runner:
    return _Calls(
        job,
        lambda like: openvino_call(path, threads, like, precision),
        lambda feed: openvino_repeat(path, threads, feed, precision),
    )


class _Reader:
    """The protocol of onnxruntime.quantization.CalibrationDataReader."""

    def __init__(self, samples: list[Feed]) -> None:
        self._pending = iter(samples)

    def get_next(self) -> Feed | None:
        return next(self._pending, None)


class BitfoldGeneral(BitfoldInt8):
    def _sizes(self, job: Job) -> Feed:
        return _timed_feed(job)


class OrtGeneralFloat(OrtFloat):
    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        return _Calls(
            job,
            lambda _: ort_call(files[0], threads),
            lambda feed: ort_repeat(files[0], threads, feed),
        )


class OrtGeneralInt8(OrtGeneralFloat):
    name, title, is_quantized = OrtInt8.name, OrtInt8.title, True

    def __init__(self, *recipes: Recipe) -> None:
        self.recipes = recipes

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        from onnxruntime import quantization as q

        model, out = job.model.path, folder / "model.onnx"
        if job.recipe == DYNAMIC:
            # Its integer convolution is slower than the float one.
            q.quantize_dynamic(model, out, op_types_to_quantize=["MatMul", "LSTM", "Attention"])
        else:
            reader = _Reader(feeds(model, job.model.data.calibration))
            options = {"per_channel": job.recipe == PER_CHANNEL}
            source = onnx.load(model)
            opset = max(x.version for x in source.opset_import if x.domain in ("", "ai.onnx"))
            if job.recipe == PER_CHANNEL and opset < PER_CHANNEL_OPSET:
                source = onnx.version_converter.convert_version(source, PER_CHANNEL_OPSET)
            q.quantize_static(source, out, reader, activation_type=q.QuantType.QUInt8, **options)
        return [out]


class OpenVinoGeneralFloat(OpenVinoFloat):
    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        precision = "f32" if job.recipe.is_exact else None
        return _in_openvino(job, files[0], threads, precision)


class OpenVinoGeneralInt8(Engine):
    name, title, packages, can_be_held = OpenVino.name, OpenVino.title, OpenVino.packages, True

    def __init__(self) -> None:
        borrowed = Recipe("ort-file", borrows=(OrtGeneralInt8(), PER_CHANNEL))
        self.recipes = (NNCF, borrowed, SEVEN_BITS)

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        import nncf

        attends = sum(x.op_type == "Softmax" for x in onnx.load(job.model.path).graph.node) > 1
        kind = nncf.ModelType.TRANSFORMER if attends else None
        samples = feeds(job.model.path, job.model.data.calibration)
        return quantize_with_nncf(job, samples, folder, model_type=kind)

    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        return _in_openvino(job, files[0], threads, "f32")
