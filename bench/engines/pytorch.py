"""PyTorch's training steps, on the same layers and weights as the ONNX model.

Every choice is the one that is quickest for PyTorch: BatchNorm is folded, the batch is already in
memory and channels-last, and the optimizer is fused SGD.
"""

import statistics
import time
from pathlib import Path
from typing import Any

from bench.datasets import read_inputs, read_labels
from bench.engines.convnet import Layer, read_convnet
from bench.engines.interface import Engine, Job, Measurement, Recipe, Runner

FLOAT32 = Recipe("float32")
BF16 = Recipe("bf16")


def _modules(layer: Layer) -> list[Any]:
    import torch
    from torch import nn
    from torch.ao.nn.intrinsic import ConvReLU2d

    match layer.kind, layer.activation:
        case "max_pool", _:
            return [nn.MaxPool2d(layer.window, layer.stride, layer.padding)]
        case "mean", _:
            return [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        case "conv", "relu":
            outputs, inputs = layer.weights.shape[:2]
            weighted = nn.Conv2d(inputs, outputs, layer.window, layer.stride, layer.padding)
            module = ConvReLU2d(weighted, nn.ReLU(inplace=True))
        case "linear", "none":
            module = weighted = nn.Linear(*reversed(layer.weights.shape))
        case _:
            raise NotImplementedError(f"{layer.output} is not a layer of a VGG")
    weights = {"weight": torch.tensor(layer.weights), "bias": torch.tensor(layer.bias)}
    weighted.load_state_dict(weights)
    return [module]


def _network(path: Path, quantized: bool) -> Any:
    import torch
    from torch.ao import quantization as q

    modules = [module for layer in read_convnet(path).layers for module in _modules(layer)]
    network = torch.nn.Sequential(q.QuantStub(), *modules).train()
    if quantized:
        # Version 1 observes and fake-quantizes in one fused operator.
        network.qconfig = q.get_default_qat_qconfig("x86", version=1)
        q.prepare_qat(network, inplace=True)
        # That operator takes only float32, so under autocast it fails without a cast.
        for module in network.modules():
            if isinstance(module, q.FakeQuantize):
                module.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    return network.to(memory_format=torch.channels_last)


class _Steps(Runner):
    def __init__(self, job: Job, threads: int, quantized: bool) -> None:
        import torch

        torch.set_num_threads(threads)
        self._recipe = job.recipe
        self._network = _network(job.model.path, quantized)
        self._optimizer = torch.optim.SGD(self._network.parameters(), 1e-4, 0.9, fused=True)
        samples = job.model.data.calibration
        inputs = torch.tensor(read_inputs(samples))
        chosen = torch.arange(job.batch) % len(inputs)
        self._inputs = inputs[chosen].contiguous(memory_format=torch.channels_last)
        self._labels = torch.tensor(read_labels(samples))[chosen]
        # The first step generates kernels and makes the optimizer's state.
        self._step()

    def measure(self, seconds: float) -> Measurement:
        steps: list[float] = []
        while sum(steps) < seconds:
            start = time.perf_counter()
            self._step()
            steps.append(time.perf_counter() - start)
        details: dict[str, float | str] = {"precision": self._recipe.name, "steps": len(steps)}
        return Measurement(1000 * statistics.median(steps), details)

    def _step(self) -> None:
        import torch

        with torch.autocast("cpu", torch.bfloat16, enabled=self._recipe == BF16):
            loss = torch.nn.functional.cross_entropy(self._network(self._inputs), self._labels)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()


class _Torch(Engine):
    packages = ("torch",)
    recipes = (FLOAT32,)
    baseline = "torch-qat"

    def prepare(self, job: Job, folder: Path) -> list[Path]:
        return [job.model.path]

    def load(self, job: Job, files: list[Path], threads: int) -> Runner:
        return _Steps(job, threads, self.is_quantized)


class TorchQat(_Torch):
    name = "torch-qat"
    title = "PyTorch QAT"


class TorchQatBf16(TorchQat):
    name = "torch-qat-bf16"
    title = "PyTorch QAT, with casts added"
    recipes = (BF16,)


class TorchFloat(_Torch):
    name = "torch-float"
    title = "PyTorch, no quantization"
    is_quantized = False


class TorchBf16(TorchFloat):
    name = "torch-bf16"
    recipes = (BF16,)
