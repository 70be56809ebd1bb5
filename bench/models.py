"""The float models under test, each as an ONNX file with its data."""

import math
from dataclasses import dataclass
from pathlib import Path

import onnx

from bench import datasets
from bench.datasets import INPUT, Dataset
from bench.files import atomically
from bench.worker import Worker

OUTPUT = "logits"
BATCH_AXIS = "batch"

TIMM_NAMES = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenet_v2": "mobilenetv2_100.ra_in1k",
}
NAMES = ("vgg", *TIMM_NAMES)


class UnavailableError(Exception):
    """The model cannot be had on this machine."""


@dataclass(frozen=True)
class Model:
    """A classifier from `input` [batch, channels, height, width] to `logits` [batch, classes]."""

    name: str
    path: Path
    data: Dataset
    batches: tuple[int, ...] = (1,)


def obtain(name: str, shared: Path | None, work: Path) -> Model:
    """Export the model and prepare its data, unless `work` has them already."""
    root = work / "data"
    if name == "vgg":
        if shared is None:
            raise UnavailableError("it needs the folder of shared models and data (--shared)")
        path = shared / "models/vgg_cifar10.onnx"
        return Model(name, path, datasets.shared_cifar10(shared, root), batches=(1, 64))
    path = work / "models" / f"{name}.onnx"
    if not path.exists():
        with Worker(path.with_suffix(".log")) as worker:
            worker.call(_export_timm, TIMM_NAMES[name], path)
    return Model(name, path, datasets.imagenet(shared, root) if shared else datasets.noise(root))


def count_macs(model: Model) -> int:
    """Multiply-accumulates for one sample, with the taps that fall on padding."""
    proto = onnx.load(model.path)
    weights = {tensor.name: tuple(tensor.dims) for tensor in proto.graph.initializer}
    # Shape inference copies the model, and needs only the sizes of the weights.
    for tensor in proto.graph.initializer:
        if len(tensor.dims) > 1:
            tensor.ClearField("raw_data")
    shapes = {
        value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in onnx.shape_inference.infer_shapes(proto).graph.value_info
    }
    total = 0
    for node in proto.graph.node:
        if node.op_type in ("Conv", "Gemm"):
            positions = math.prod(shapes[node.output[0]][2:]) if node.op_type == "Conv" else 1
            total += positions * math.prod(weights[node.input[1]])
    return total


def layer_weights(model: Model) -> dict[str, onnx.TensorProto]:
    """By the name of each Conv and Gemm."""
    graph = onnx.load(model.path).graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    return {x.name: tensors[x.input[1]] for x in graph.node if x.op_type in ("Conv", "Gemm")}


def tiny_layers(model: Model) -> list[str]:
    """The layers with under 0.1% of the weights, which Bitfold keeps at 8 bits."""
    sizes = {name: math.prod(tensor.dims) for name, tensor in layer_weights(model).items()}
    return [name for name, size in sizes.items() if size < sum(sizes.values()) / 1000]


def _export_timm(name: str, path: Path) -> None:
    import timm
    import torch

    network = timm.create_model(name, pretrained=True).eval()
    side = datasets.IMAGENET_SIDE
    with atomically(path) as partial:
        # The TorchScript exporter writes the plain opset 17 that every peer's converter reads.
        torch.onnx.export(
            network,
            (torch.zeros(1, 3, side, side),),
            partial,
            dynamo=False,
            opset_version=17,
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_axes={INPUT: {0: BATCH_AXIS}, OUTPUT: {0: BATCH_AXIS}},
        )
