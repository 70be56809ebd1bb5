"""ONNX Runtime's CPU provider, in float and with its own static quantizer."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.datasets import INPUT, read_inputs
from bench.engines.interface import Engine, Job, LibraryRunner, Recipe, Runner
from bench.models import BATCH_AXIS, OUTPUT, layer_weights, tiny_layers

# The calibrators keep every activation of the samples that they are handed at once.
CALIBRATION_STRIDE = 16

MIN_MAX = Recipe("u8-minmax")
SIGNED = Recipe("s8-minmax")
AVERAGED = Recipe("u8-averaged", timed=False)
PERCENTILE = Recipe("u8-percentile", timed=False)


class _Session(LibraryRunner):
    def __init__(self, job: Job, path: Path, threads: int) -> None:
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_free_dimension_override_by_name(BATCH_AXIS, job.batch)
        self._session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._input = np.empty(self._session.get_inputs()[0].shape, np.float32)
        self._output = np.empty(self._session.get_outputs()[0].shape, np.float32)
        self._binding = self._session.io_binding()
        self._binding.bind_ortvalue_input(INPUT, ort.OrtValue.ortvalue_from_numpy(self._input))
        self._binding.bind_ortvalue_output(OUTPUT, ort.OrtValue.ortvalue_from_numpy(self._output))
        super().__init__(job)

    def feed(self, batch: np.ndarray) -> None:
        self._input[...] = batch

    def invoke(self) -> None:
        self._session.run_with_iobinding(self._binding)

    def output(self) -> np.ndarray:
        return self._output


class _CalibrationReader:
    """The protocol of onnxruntime.quantization.CalibrationDataReader."""

    def __init__(self, samples: np.ndarray) -> None:
        self._samples = samples
        self._pending: Iterator[np.ndarray] = iter(samples)

    def __len__(self) -> int:
        return len(self._samples)

    def set_range(self, start_index: int, end_index: int) -> None:
        self._pending = iter(self._samples[start_index:end_index])

    def get_next(self) -> dict[str, np.ndarray] | None:
        sample = next(self._pending, None)
        return None if sample is None else {INPUT: sample[None]}


class _Ort(Engine):
    packages = ("onnxruntime",)

    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        return _Session(job, files[0], threads)


class OrtFloat(_Ort):
    name = "ort-float"
    title = "ONNX Runtime float"
    recipes: tuple[Recipe, ...] = (Recipe("float"),)
    is_quantized = False

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        return [job.model.path]


class OrtCrossCheck(OrtFloat):
    """Runs a model that another engine wrote, with the default settings."""

    name = "ort-cross-check"
    title = "the check in ONNX Runtime"


class OrtInt8(_Ort):
    name = "ort-int8"
    title = "ONNX Runtime int8"
    # The entropy calibrator is absent: quantize_static gives it as many bins as levels, which
    # leaves it the whole range as its only choice.
    recipes = (MIN_MAX, SIGNED, AVERAGED, PERCENTILE)

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        from onnxruntime import quantization as q

        folded, out = folder / "folded.onnx", folder / "model.onnx"
        q.quant_pre_process(job.model.path, folded, skip_symbolic_shape=True)
        methods = q.CalibrationMethod
        q.quantize_static(
            folded,
            out,
            _CalibrationReader(read_inputs(job.model.data.calibration)),
            quant_format=q.QuantFormat.QDQ,
            per_channel=True,
            activation_type=q.QuantType.QInt8 if job.recipe == SIGNED else q.QuantType.QUInt8,
            weight_type=q.QuantType.QInt8,
            calibrate_method=methods.Percentile if job.recipe == PERCENTILE else methods.MinMax,
            extra_options={
                # Rounding the logits to 8 bits would tie close classes, and save no time.
                "OpTypesToExcludeOutputQuantization": ["Gemm"],
                # Strides are merged by their extremes, which would undo the average.
                "CalibStridedMinMax": None if job.recipe == AVERAGED else CALIBRATION_STRIDE,
                "CalibMovingAverage": job.recipe == AVERAGED,
            },
        )
        folded.unlink()
        return [out]


class OrtInt4(_Ort):
    """QDQ, since its other 4-bit quantizers (RTN, GPTQ, HQQ) take MatMul and Gather only."""

    name = "ort-int4"
    title = "ONNX Runtime, 4-bit weights"
    recipes = (Recipe("u4-affine"),)
    baseline = "scheme-int8"

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        from onnxruntime import quantization as q

        out = folder / "model.onnx"
        weights = [tensor.name for tensor in layer_weights(job.model).values()]
        q.quantize_static(
            job.model.path,
            out,
            _CalibrationReader(read_inputs(job.model.data.calibration)),
            op_types_to_quantize=["Conv", "Gemm"],
            nodes_to_exclude=tiny_layers(job.model),
            per_channel=True,
            # It computes these layers in float anyway, so their inputs need not lose anything.
            activation_type=q.QuantType.QUInt16,
            weight_type=q.QuantType.QUInt4,
            extra_options={
                "OpTypesToExcludeOutputQuantization": ["Conv", "Gemm"],
                "TensorQuantOverrides": {
                    name: [{"axis": 0, "symmetric": False}] for name in weights
                },
                "CalibStridedMinMax": CALIBRATION_STRIDE,
            },
        )
        return [out]
