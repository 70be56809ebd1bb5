"""MNN's CPU backend, on models from its own converter and offline quantizer."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from bench.datasets import INPUT, read_inputs
from bench.engines.interface import Engine, Job, LibraryRunner, Recipe, Runner
from bench.models import OUTPUT


def _write_with_pooling(source: Path, out: Path) -> None:
    """Spell a spatial mean as pooling, since MNN's KL calibrator crashes on ReduceMean."""
    model = onnx.load(source)
    nodes = []
    for node in model.graph.node:
        attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
        if node.op_type == "ReduceMean" and attributes == {"axes": [2, 3], "keepdims": 0}:
            pooled = f"{node.output[0]}_pooled"
            nodes.append(helper.make_node("GlobalAveragePool", node.input, [pooled]))
            nodes.append(helper.make_node("Flatten", [pooled], node.output))
        else:
            nodes.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    onnx.save(model, out)


def _write_samples(samples: np.ndarray, folder: Path) -> None:
    """The quantizer reads arrays only as text, from a folder for each sample."""
    inputs = [{"name": INPUT, "shape": [1, *samples.shape[1:]]}]
    for index, sample in enumerate(samples):
        entry = folder / f"{index:05}"
        entry.mkdir(parents=True)
        (entry / "input.json").write_text(json.dumps({"inputs": inputs, "outputs": [OUTPUT]}))
        # Normalised pixels take few distinct values, and formatting is the slow part.
        values, positions = np.unique(sample.ravel(), return_inverse=True)
        words = np.array([f"{value:.9g}" for value in values], object)
        (entry / f"{INPUT}.txt").write_text("\n".join(words[positions]))


class _Session(LibraryRunner):
    def __init__(self, job: Job, path: Path, threads: int) -> None:
        import MNN

        self._interpreter = MNN.Interpreter(str(path))
        self._session = self._interpreter.createSession({"backend": "CPU", "numThread": threads})
        self._input = self._interpreter.getSessionInput(self._session, INPUT)
        self._interpreter.resizeTensor(self._input, (job.batch, *self._input.getShape()[1:]))
        self._interpreter.resizeSession(self._session)
        self._output = self._interpreter.getSessionOutput(self._session, OUTPUT)
        self._host_output = self._host_tensor(np.zeros(self._output.getShape(), np.float32))
        super().__init__(job)

    def feed(self, batch: np.ndarray) -> None:
        self._host_input = self._host_tensor(batch)

    def invoke(self) -> None:
        # The copies convert to and from MNN's packed layout, so they are part of a call.
        self._input.copyFrom(self._host_input)
        status = self._interpreter.runSession(self._session)
        if status != 0:
            raise RuntimeError(f"MNN failed with code {status}")
        self._output.copyToHostTensor(self._host_output)

    def output(self) -> np.ndarray:
        return self._host_output.getNumpyData()

    @staticmethod
    def _host_tensor(array: np.ndarray) -> Any:
        import MNN

        return MNN.Tensor(array.shape, MNN.Halide_Type_Float, array, MNN.Tensor_DimensionType_Caffe)


class Mnn(Engine):
    name = "mnn"
    # Its package has no kernels beyond AVX2.
    can_be_held = True
    title = "MNN int8"
    packages = ("MNN",)
    # The EMA method is absent: it turns on an int8 Winograd that can cost tens of points.
    recipes = (Recipe("kl"),)
    caveat = "MNN's x86-64 package is built without its AVX-512 and VNNI kernels."

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        # The mnnconvert and mnnquant commands wrap this module, and also upload a usage log.
        import _tools

        out = folder / "model.mnn"
        samples = read_inputs(job.model.data.calibration)
        with tempfile.TemporaryDirectory(dir=folder) as name:
            scratch = Path(name)
            converted, config = scratch / "float.mnn", scratch / "config.json"
            _write_with_pooling(job.model.path, scratch / "float.onnx")
            paths = "--modelFile", str(scratch / "float.onnx"), "--MNNModel", str(converted)
            _tools.mnnconvert(["mnnconvert", "-f", "ONNX", *paths])
            _write_samples(samples, scratch / "samples")
            settings = {
                "path": str(scratch / "samples"),
                "input_type": "sequence",
                "inputs": [{"name": INPUT, "shape": [1, *samples.shape[1:]]}],
                "feature_quantize_method": job.recipe.name.upper(),
                "weight_quantize_method": "MAX_ABS",
            }
            config.write_text(json.dumps(settings))
            _tools.mnnquant(["mnnquant", str(converted), str(out), str(config)])
        if not out.exists():
            raise RuntimeError("MNN's quantizer wrote no model")
        return [out]

    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        return _Session(job, files[0], threads)
