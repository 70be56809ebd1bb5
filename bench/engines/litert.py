"""LiteRT with its XNNPACK delegate, on models from the AI Edge Quantizer."""

from pathlib import Path

import numpy as np

from bench.datasets import INPUT, read_inputs
from bench.engines.convnet import read_convnet
from bench.engines.interface import Engine, Job, LibraryRunner, Recipe, Runner

STATIC = Recipe("static")
# A range is the moving average of each feed's extremes, so feeding batches widens it.
WIDE = Recipe("static-wide", timed=False)
WIDE_BATCH = 16


def _channels_last(batch: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(batch.transpose(0, 2, 3, 1))


class _Interpreter(LibraryRunner):
    def __init__(self, job: Job, path: Path, threads: int) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._interpreter = Interpreter(str(path), num_threads=threads)
        (source,) = self._interpreter.get_input_details()
        (result,) = self._interpreter.get_output_details()
        self._input, self._output = source["index"], result["index"]
        self._interpreter.resize_tensor_input(self._input, [job.batch, *source["shape"][1:]])
        self._interpreter.allocate_tensors()
        super().__init__(job)

    def feed(self, batch: np.ndarray) -> None:
        self._interpreter.set_tensor(self._input, _channels_last(batch))

    def invoke(self) -> None:
        self._interpreter.invoke()

    def output(self) -> np.ndarray:
        return self._interpreter.get_tensor(self._output)


class LiteRt(Engine):
    name = "litert"
    title = "LiteRT int8"
    packages = ("ai-edge-litert", "ai-edge-quantizer")
    recipes = (STATIC, WIDE)
    caveat = "LiteRT is handed its input channels-last, so it is spared a transposition."

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        from ai_edge_quantizer import qtyping, quantizer, recipe

        from bench.engines.tflite_writer import SIGNATURE, to_tflite

        tool = quantizer.Quantizer(to_tflite(read_convnet(job.model.path)), recipe.static_wi8_ai8())
        for edge in qtyping.TFLOperationName.INPUT, qtyping.TFLOperationName.OUTPUT:
            tool.update_quantization_recipe(".*", edge, algorithm_key="no_quantize")
        # A dynamic classifier is as fast, and its float logits do not tie close classes.
        tool.add_dynamic_config(".*", qtyping.TFLOperationName.FULLY_CONNECTED, num_bits=8)
        samples = read_inputs(job.model.data.calibration)
        batches = np.array_split(samples, len(samples) // (WIDE_BATCH if job.recipe == WIDE else 1))
        feeds = [{INPUT: _channels_last(batch)} for batch in batches]
        out = folder / "model.tflite"
        tool.quantize(tool.calibrate({SIGNATURE: feeds}, num_threads=1)).export_model(out)
        return [out]

    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        return _Interpreter(job, files[0], threads)
