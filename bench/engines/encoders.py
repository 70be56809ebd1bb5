"""The peers as their makers advise for transformer encoders."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.datasets import Feed, read_feed, single_samples
from bench.engines.interface import Engine, Job, Measurement, Recipe, Runner, time_burst
from bench.engines.openvino import SEVEN_BITS, OpenVino, OpenVinoFloat, quantize_with_nncf
from bench.engines.ort import OrtFloat, OrtInt8
from bench.engines.sessions import Call, openvino_call, ort_call

FUSED = Recipe("dynamic-fused")
SMOOTHED = Recipe("nncf-smoothquant")
BFLOAT16 = "nncf-smoothquant-bf16"


class _Encoder(Runner):
    """`compile_for` gives the model for inputs of some shapes."""

    def __init__(self, job: Job, compile_for: Callable[[Feed], Call]) -> None:
        self._compile_for = compile_for
        self._timed = job.model.timed_feed(job.batch)
        self._call: Call | None = None

    def predict(self, samples: Path) -> np.ndarray:
        feeds = single_samples(read_feed(samples))
        call = self._compile_for(feeds[0])
        return np.concatenate([call(feed)[0] for feed in feeds])

    def measure(self, seconds: float) -> Measurement:
        if self._call is None:
            self._call = self._compile_for(self._timed)
            self._call(self._timed)
        call = self._call
        return time_burst(lambda: call(self._timed), seconds)


class OrtEncoderFloat(OrtFloat):
    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        return _Encoder(job, lambda _: ort_call(files[0], threads))


class OrtEncoderInt8(Engine):
    name, title, packages = OrtInt8.name, OrtInt8.title, OrtInt8.packages
    recipes = (Recipe("dynamic"), FUSED)

    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        return OrtEncoderFloat().load(job, files, threads)

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        import onnx
        from onnxruntime import quantization as q
        from onnxruntime.transformers.optimizer import optimize_model

        source, out = job.model.path, folder / "model.onnx"
        if job.recipe == FUSED:
            kind = "bert" if job.model.tokens else "vit"
            optimized = optimize_model(str(source), kind, opt_level=0)
            source = folder / "fused.onnx"
            optimized.save_model_to_file(str(source))
        q.quantize_dynamic(
            source,
            out,
            # Its integer convolution is slower than the float one.
            op_types_to_quantize=["MatMul", "Attention", "Gather", "EmbedLayerNormalization"],
            per_channel=True,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )
        (folder / "fused.onnx").unlink(missing_ok=True)
        return [out]


class OpenVinoEncoderFloat(OpenVinoFloat):
    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        precision = "f32" if job.recipe.is_exact else None
        return _Encoder(job, lambda like: openvino_call(files[0], threads, like, precision))


class OpenVinoEncoder(Engine):
    name, title, packages = OpenVino.name, OpenVino.title, OpenVino.packages
    can_be_held = True

    def __init__(self) -> None:
        self.recipes = (
            SMOOTHED,
            Recipe(BFLOAT16, borrows=(self, SMOOTHED), when_held=False),
            SEVEN_BITS,
        )

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        import nncf

        feeds = single_samples(read_feed(job.model.data.calibration))
        return quantize_with_nncf(job, feeds, folder, model_type=nncf.ModelType.TRANSFORMER)

    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        precision = None if job.recipe.name == BFLOAT16 else "f32"
        return _Encoder(job, lambda like: openvino_call(files[0], threads, like, precision))
