"""Writes a ConvNet as ncnn's .param and .bin files, in float or int8.

ncnn's Python package lacks its quantizer, ncnn2int8. This makes the same choices: symmetric
weights with a scale per channel, a symmetric scale for each layer's input, and int8 handed on
wherever a convolution feeds only convolutions.
"""

import struct
from collections import defaultdict
from pathlib import Path

import numpy as np

from bench.datasets import INPUT
from bench.engines.convnet import ConvNet, Layer

PARAM_MAGIC = 7767517
FLOAT_TAG, INT8_TAG = 0, 0x000D4B38
INT8_MAX = 127
CONVOLUTIONS = ("conv", "depthwise")
TYPES = {"conv": "Convolution", "depthwise": "ConvolutionDepthWise", "linear": "InnerProduct"}
# Key 9 picks the activation, and array key 10 holds its bounds.
FUSED = {"none": "", "relu": "9=1", "relu6": "9=3 -23310=2,0.0,6.0"}


def write_ncnn(net: ConvNet, folder: Path, limits: dict[str, float] | None = None) -> list[Path]:
    """Given the largest magnitude to represent in each weighted layer's input, write int8."""
    writer = _Writer(net, limits)
    writer.add("Input", [], INPUT)
    for layer in net.layers:
        writer.layer(layer)
    param, weights = folder / "model.param", folder / "model.bin"
    header = [str(PARAM_MAGIC), f"{len(writer.lines)} {writer.blobs}"]
    param.write_text("\n".join([*header, *writer.lines, ""]))
    weights.write_bytes(writer.data)
    return [param, weights]


class _Writer:
    def __init__(self, net: ConvNet, limits: dict[str, float] | None) -> None:
        self.lines: list[str] = []
        self.blobs = 0
        self.data = bytearray()
        self._limits = limits
        self._readers: dict[str, list[Layer]] = defaultdict(list)
        for layer in net.layers:
            for name in layer.inputs:
                self._readers[name].append(layer)
        self._copies: dict[str, list[str]] = {}

    def add(self, kind: str, inputs: list[str], output: str, params: str = "") -> None:
        bottoms = [self._copies[name].pop() for name in inputs]
        self._line(kind, bottoms, [output], params)
        # A blob may have one reader only, so a Split makes a name for each.
        count = len(self._readers[output])
        self._copies[output] = [f"{output}:{i}" for i in range(count)] if count > 1 else [output]
        if count > 1:
            self._line("Split", [output], self._copies[output], "")

    def layer(self, layer: Layer) -> None:
        match layer.kind:
            case "conv" | "depthwise" | "linear":
                self._weighted(layer)
            case "max_pool":
                params = f"0=0 1={layer.window} 2={layer.stride} 3={layer.padding} 5=1"
                self.add("Pooling", layer.inputs, layer.output, params)
            case "mean":
                self.add("Pooling", layer.inputs, layer.output, "0=1 4=1")
            case "add" if layer.activation == "none":
                self.add("BinaryOp", layer.inputs, layer.output, "0=0")
            case "add":
                total = f"{layer.output}:sum"
                self.add("BinaryOp", layer.inputs, total, "0=0")
                clamp = ("ReLU", "") if layer.activation == "relu" else ("Clip", "0=0.0 1=6.0")
                self.add(clamp[0], [total], layer.output, clamp[1])

    def _weighted(self, layer: Layer) -> None:
        channels, size = len(layer.weights), layer.weights.size
        if layer.kind == "linear":
            params = f"0={channels} 1=1 2={size}"
        else:
            params = (
                f"0={channels} 1={layer.window} 3={layer.stride} 4={layer.padding} 5=1 6={size}"
            )
        if layer.kind == "depthwise":
            params += f" 7={channels}"
        if self._limits is None:
            self.data += struct.pack("<I", FLOAT_TAG) + layer.weights.tobytes()
            self.data += layer.bias.tobytes()
        else:
            params += f" 8={self._quantize(layer, self._limits)}"
        self.add(
            TYPES[layer.kind], layer.inputs, layer.output, f"{params} {FUSED[layer.activation]}"
        )

    def _quantize(self, layer: Layer, limits: dict[str, float]) -> int:
        """Append the layer's data, and return the `int8_scale_term` that describes it."""
        rows = layer.weights.reshape(len(layer.weights), -1)
        weight_scales = INT8_MAX / np.maximum(np.abs(rows).max(axis=1), 1e-12)
        codes = np.rint(rows * weight_scales[:, None]).astype(np.int8).tobytes()
        self.data += struct.pack("<I", INT8_TAG) + codes + bytes(-len(codes) % 4)
        scales = [*weight_scales, INT8_MAX / limits[layer.inputs[0]]]
        readers = self._readers[layer.output]
        requantizes = bool(readers) and all(x.kind in CONVOLUTIONS for x in (layer, *readers))
        if requantizes:
            scales.append(INT8_MAX / limits[layer.output])
        self.data += layer.bias.tobytes() + np.array(scales, np.float32).tobytes()
        return (1 if layer.kind == "depthwise" else 2) + (100 if requantizes else 0)

    def _line(self, kind: str, bottoms: list[str], tops: list[str], params: str) -> None:
        name, blobs = f"layer{len(self.lines)}", " ".join([*bottoms, *tops])
        self.lines.append(f"{kind} {name} {len(bottoms)} {len(tops)} {blobs} {params}".rstrip())
        self.blobs += len(tops)
