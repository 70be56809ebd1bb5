"""The float models under test, each as an ONNX file with its data."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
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
TRANSFORMER_NAMES = {
    "distilbert": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "vit_base": "google/vit-base-patch16-224",
}
NAMES = ("vgg", *TIMM_NAMES, *TRANSFORMER_NAMES)


class UnavailableError(Exception):
    """The model cannot be had on this machine."""


@dataclass(frozen=True)
class Model:
    """A classifier of images or of token ids, with `logits` of [batch, classes]."""

    name: str
    path: Path
    data: Dataset
    batches: tuple[int, ...] = (1,)
    # The length of a timed text.
    tokens: int | None = None

    @property
    def is_transformer(self) -> bool:
        return self.name in TRANSFORMER_NAMES

    def timed_feed(self, batch: int) -> datasets.Feed:
        """The first scored samples. A text is repeated or cut to the timed length."""
        feed = datasets.read_feed(self.data.preview)
        feed = {name: array[np.arange(batch) % len(array)] for name, array in feed.items()}
        if self.tokens is None:
            return feed
        ids, mask = datasets.TEXT_INPUTS
        shape = batch, self.tokens
        return {ids: np.resize(feed[ids][feed[mask] == 1], shape), mask: np.ones(shape, np.int64)}


def obtain(name: str, shared: Path | None, work: Path) -> Model:
    """Export the model and prepare its data, unless `work` has them already."""
    root = work / "data"
    if name == "vgg":
        if shared is None:
            raise UnavailableError("it needs the folder of shared models and data (--shared)")
        path = shared / "models/vgg_cifar10.onnx"
        return Model(name, path, datasets.shared_cifar10(shared, root), batches=(1, 64))
    path = work / "models" / f"{name}.onnx"
    if name == "distilbert" and shared is None:
        raise UnavailableError("it needs the sentences of the shared data (--shared)")
    if not path.exists():
        with Worker(path.with_suffix(".log")) as worker:
            worker.call(_export_timm if name in TIMM_NAMES else _export_transformer, name, path)
    if shared is None:
        return Model(name, path, datasets.noise(root))
    if name == "distilbert":
        data = datasets.sst2(shared, root, _tokenizer_of(path))
        return Model(name, path, data, tokens=datasets.TIMED_TOKENS)
    return Model(name, path, datasets.imagenet(shared, root, for_vit=name == "vit_base"))


def count_macs(model: Model) -> int:
    """Multiply-accumulates for one sample, with the taps that fall on padding."""
    proto = onnx.load(model.path)
    if model.is_transformer:
        return _count_encoder_macs(proto, model)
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


def _count_encoder_macs(proto: onnx.ModelProto, model: Model) -> int:
    """For every token in every layer, although a classifier needs few of the last layer's."""
    sizes = {tensor.name: tuple(tensor.dims) for tensor in proto.graph.initializer}
    layers = [
        (node.op_type, sizes[node.input[1]])
        for node in proto.graph.node
        if node.op_type in ("Conv", "Gemm", "MatMul") and node.input[1] in sizes
    ]
    patches = [(datasets.IMAGENET_SIDE // dims[-1]) ** 2 for op, dims in layers if op == "Conv"]
    tokens = model.tokens or patches[0] + 1
    rows = {"Conv": tokens - 1, "Gemm": 1, "MatMul": tokens}
    width = min(min(dims) for op, dims in layers if op == "MatMul")
    attentions = sum(node.op_type == "Softmax" for node in proto.graph.node)
    return (
        sum(rows[op] * math.prod(dims) for op, dims in layers) + attentions * 2 * tokens**2 * width
    )


def layer_weights(model: Model) -> dict[str, onnx.TensorProto]:
    """By the name of each Conv and Gemm."""
    graph = onnx.load(model.path).graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    return {x.name: tensors[x.input[1]] for x in graph.node if x.op_type in ("Conv", "Gemm")}


def tiny_layers(model: Model) -> list[str]:
    """The layers with under 0.1% of the weights, which Bitfold keeps at 8 bits."""
    sizes = {name: math.prod(tensor.dims) for name, tensor in layer_weights(model).items()}
    return [name for name, size in sizes.items() if size < sum(sizes.values()) / 1000]


def _tokenizer_of(path: Path) -> Path:
    return path.with_suffix(".tokenizer.json")


def _export_timm(name: str, path: Path) -> None:
    import timm

    _export(timm.create_model(TIMM_NAMES[name], pretrained=True), path, reads_text=False)


def _export_transformer(name: str, path: Path) -> None:
    import transformers

    source, reads_text = TRANSFORMER_NAMES[name], name == "distilbert"
    if reads_text:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        tokenizer.backend_tokenizer.save(str(_tokenizer_of(path)))
        network = transformers.AutoModelForSequenceClassification.from_pretrained(source)
    else:
        network = transformers.AutoModelForImageClassification.from_pretrained(source)
    _export(network, path, reads_text)


def _export(network: Any, path: Path, reads_text: bool) -> None:
    import torch

    side = datasets.IMAGENET_SIDE
    names, axes = [INPUT], {0: BATCH_AXIS}
    example: tuple[Any, ...] = (torch.zeros(1, 3, side, side),)
    if reads_text:
        names, axes = list(datasets.TEXT_INPUTS), {0: BATCH_AXIS, 1: "tokens"}
        # With no padding in the example, the trace would leave the mask out.
        example = torch.ones(2, 8, dtype=torch.long), torch.ones(2, 8, dtype=torch.long).tril(4)
    with atomically(path) as partial:
        # The TorchScript exporter writes the plain opset 17 that every peer's converter reads.
        torch.onnx.export(
            network.eval(),
            example,
            partial,
            dynamo=False,
            opset_version=17,
            input_names=names,
            output_names=[OUTPUT],
            dynamic_axes={**dict.fromkeys(names, axes), OUTPUT: {0: BATCH_AXIS}},
        )
