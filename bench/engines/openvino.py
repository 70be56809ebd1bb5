"""OpenVINO's CPU plug-in, on NNCF's models and on ONNX Runtime's."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from bench.datasets import read_inputs
from bench.engines import ort
from bench.engines.interface import Engine, Job, LibraryRunner, Recipe, Runner
from bench.models import tiny_layers

PERFORMANCE = Recipe("nncf-performance")
MIXED = Recipe("nncf-mixed")
ORT_FILE = Recipe("ort-file", borrows=(ort.OrtInt8(), ort.MIN_MAX))
# Where the CPU has bf16, OpenVINO prefers it for what is not int8. The other recipes ask for f32.
DEFAULT_PRECISION = "nncf-default-precision"
# Without VNNI a pair of products is summed in 16 bits, which weights of 7 bits cannot overflow.
SEVEN_BITS = Recipe("nncf-7bit", when_held=True)
FLOAT32 = Recipe("f32", is_exact=True)
FLOAT_DEFAULT = Recipe("default-precision", when_held=False)


def quantize_with_nncf(job: Job, samples: list[Any], folder: Path, **settings: Any) -> list[Path]:
    import nncf
    import openvino as ov

    if job.recipe == SEVEN_BITS:
        fix = nncf.OverflowFix.ENABLE
        settings["advanced_parameters"] = nncf.AdvancedQuantizationParameters(overflow_fix=fix)
    quantized = nncf.quantize(
        ov.Core().read_model(job.model.path),
        nncf.Dataset(samples),
        subset_size=len(samples),
        **{"target_device": nncf.TargetDevice.CPU, **settings},
    )
    out = folder / "model.xml"
    ov.save_model(quantized, out, compress_to_fp16=False)
    return [out, out.with_suffix(".bin")]


class _Request(LibraryRunner):
    def __init__(self, job: Job, path: Path, threads: int) -> None:
        import openvino as ov

        core = ov.Core()
        model = core.read_model(path)
        model.reshape([job.batch, *list(model.input().partial_shape)[1:]])
        config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        if job.recipe.name not in (DEFAULT_PRECISION, FLOAT_DEFAULT.name):
            config["INFERENCE_PRECISION_HINT"] = "f32"
        self._request = core.compile_model(model, "CPU", config).create_infer_request()
        super().__init__(job)

    def feed(self, batch: np.ndarray) -> None:
        self._request.get_input_tensor().data[...] = batch

    def invoke(self) -> None:
        self._request.infer(share_outputs=True)

    def output(self) -> np.ndarray:
        return self._request.get_output_tensor().data


class OpenVino(Engine):
    name = "openvino"
    title = "OpenVINO int8"
    packages = ("openvino", "nncf")
    can_be_held = True

    def __init__(self) -> None:
        default_precision = Recipe(DEFAULT_PRECISION, borrows=(self, PERFORMANCE), when_held=False)
        self.recipes = (PERFORMANCE, default_precision, MIXED, ORT_FILE, SEVEN_BITS)

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        samples = read_inputs(job.model.data.calibration)
        return quantize_with_nncf(job, list(samples[:, None]), folder, **self._settings(job))

    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        return _Request(job, files[0], threads)

    def _settings(self, job: Job) -> dict[str, Any]:
        import nncf

        presets = nncf.QuantizationPreset
        preset = presets.MIXED if job.recipe == MIXED else presets.PERFORMANCE
        return {"preset": preset}


class OpenVinoFloat(Engine):
    name = "openvino-float"
    title = "OpenVINO float"
    packages = ("openvino",)
    recipes = (FLOAT32, FLOAT_DEFAULT)
    is_quantized = False
    can_be_held = True

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        return [job.model.path]

    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        return _Request(job, files[0], threads)


class OpenVinoInt4(OpenVino):
    """By `nncf.quantize`, since the 4-bit modes of `compress_weights` skip convolutions."""

    name = "openvino-int4"
    title = "OpenVINO and NNCF, 4-bit weights"
    baseline = "scheme-int8"

    def __init__(self) -> None:
        self.recipes = (Recipe("nncf-symmetric"),)

    def _settings(self, job: Job) -> dict[str, Any]:
        import nncf
        from nncf.quantization.advanced_parameters import QuantizationParameters

        tiny = [f"^{re.escape(name)}(/WithoutBiases)?$" for name in tiny_layers(job.model)]
        return {
            "preset": nncf.QuantizationPreset.MIXED,
            # No other profile allows 4 bits, and this one only symmetric. The CPU runs the result.
            "target_device": nncf.TargetDevice.NPU,
            "ignored_scope": nncf.IgnoredScope(patterns=tiny),
            "advanced_parameters": nncf.AdvancedQuantizationParameters(
                weights_quantization_params=QuantizationParameters(num_bits=4, per_channel=True)
            ),
        }
