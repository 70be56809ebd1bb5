"""Writes a ConvNet as a float TFLite file: channels last, activations fused.

LiteRT's own converters start from PyTorch or TensorFlow code, which an ONNX model does not have.
"""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from bench.datasets import INPUT
from bench.engines.convnet import ConvNet, Layer
from bench.models import OUTPUT

SIGNATURE = "serving_default"
ACTIVATIONS = {
    "none": schema.ActivationFunctionType.NONE,
    "relu": schema.ActivationFunctionType.RELU,
    "relu6": schema.ActivationFunctionType.RELU6,
}


def to_tflite(net: ConvNet) -> bytearray:
    writer = _Writer()
    first = writer.activation(INPUT, net.input_shape)
    non_negative = {layer.output for layer in net.layers if layer.activation != "none"}
    for layer in net.layers:
        # PAD fills with zeros, which a maximum ignores only if no value is below them.
        if layer.kind == "max_pool" and layer.padding and layer.inputs[0] not in non_negative:
            raise NotImplementedError(f"{layer.output}: padded pooling of signed values")
        writer.layer(layer)
    return writer.finish(first, writer.indices[net.layers[-1].output])


def _table(kind: str, /, **fields: object) -> Any:
    table = getattr(schema, f"{kind}T")()
    for key, value in fields.items():
        setattr(table, key, value)
    return table


class _Writer:
    def __init__(self) -> None:
        self.indices: dict[str, int] = {}
        self._tensors: list[Any] = []
        self._operators: list[Any] = []
        self._codes: list[int] = []
        # Buffer 0 is the format's empty one, for tensors without constant data.
        self._buffers = [_table("Buffer")]

    def activation(self, name: str, shape: tuple[int, ...]) -> int:
        sizes = [*shape[1:], shape[0]]
        self.indices[name] = len(self._tensors)
        self._tensors.append(
            _table("Tensor", name=name, shape=[1, *sizes], shapeSignature=[-1, *sizes])
        )
        return self.indices[name]

    def layer(self, layer: Layer) -> None:
        inputs = [self.indices[name] for name in layer.inputs]
        options: dict[str, object] = {"fusedActivationFunction": ACTIVATIONS[layer.activation]}
        if layer.kind in ("conv", "depthwise", "max_pool"):
            # SAME pads unevenly when the stride is above 1, so that case needs a PAD of its own.
            same = layer.stride == 1 and layer.window == 2 * layer.padding + 1
            if layer.padding and not same:
                inputs = [self._pad(layer)]
            padding = schema.Padding.SAME if same else schema.Padding.VALID
            options |= {"padding": padding, "strideH": layer.stride, "strideW": layer.stride}
        match layer.kind:
            case "conv":
                code, options_name = "CONV_2D", "Conv2DOptions"
                constants = [layer.weights.transpose(0, 2, 3, 1), layer.bias]
            case "depthwise":
                code, options_name = "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions"
                constants = [layer.weights.transpose(1, 2, 3, 0), layer.bias]
                options["depthMultiplier"] = 1
            case "linear":
                code, options_name = "FULLY_CONNECTED", "FullyConnectedOptions"
                constants = [layer.weights, layer.bias]
            case "add":
                code, options_name, constants = "ADD", "AddOptions", []
            case "max_pool":
                code, options_name, constants = "MAX_POOL_2D", "Pool2DOptions", []
                options |= {"filterHeight": layer.window, "filterWidth": layer.window}
            case "mean":
                code, options_name, options = "MEAN", "ReducerOptions", {}
                constants = [np.array([1, 2], np.int32)]
        inputs += [self._constant(array) for array in constants]
        output = self.activation(layer.output, layer.shape)
        self._operator(code, inputs, output, options_name, options)

    def finish(self, first: int, last: int) -> bytearray:
        graph = _table(
            "SubGraph",
            name="main",
            tensors=self._tensors,
            operators=self._operators,
            inputs=[first],
            outputs=[last],
        )
        signature = _table(
            "SignatureDef",
            signatureKey=SIGNATURE,
            inputs=[_table("TensorMap", name=INPUT, tensorIndex=first)],
            outputs=[_table("TensorMap", name=OUTPUT, tensorIndex=last)],
        )
        codes = [
            _table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code)
            for code in self._codes
        ]
        model = _table(
            "Model",
            version=3,
            subgraphs=[graph],
            operatorCodes=codes,
            buffers=self._buffers,
            signatureDefs=[signature],
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return builder.Output()

    def _pad(self, layer: Layer) -> int:
        source, margin = self.indices[layer.inputs[0]], layer.padding
        _, height, width, channels = self._tensors[source].shape
        amounts = self._constant(np.array([[0, 0], [margin] * 2, [margin] * 2, [0, 0]], np.int32))
        shape = channels, height + 2 * margin, width + 2 * margin
        padded = self.activation(f"{layer.output}/padded", shape)
        self._operator("PAD", [source, amounts], padded, "PadOptions", {})
        return padded

    def _constant(self, array: np.ndarray) -> int:
        index = len(self._tensors)
        kind = schema.TensorType.INT32 if array.dtype == np.int32 else schema.TensorType.FLOAT32
        shape, buffer = list(array.shape), len(self._buffers)
        self._tensors.append(
            _table("Tensor", name=f"constant{index}", shape=shape, type=kind, buffer=buffer)
        )
        self._buffers.append(_table("Buffer", data=np.frombuffer(array.tobytes(), np.uint8)))
        return index

    def _operator(
        self, name: str, inputs: list[int], output: int, kind: str, options: dict[str, object]
    ) -> None:
        code = getattr(schema.BuiltinOperator, name)
        if code not in self._codes:
            self._codes.append(code)
        operator = _table(
            "Operator",
            opcodeIndex=self._codes.index(code),
            inputs=inputs,
            outputs=[output],
            builtinOptionsType=getattr(schema.BuiltinOptions, kind),
            builtinOptions=_table(kind, **options),
        )
        self._operators.append(operator)
