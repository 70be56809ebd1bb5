"""One module per engine. Each imports its packages only inside a worker, when it needs them."""

from pathlib import Path

from bench.engines.bitfold import BitfoldDirect, BitfoldFloat, BitfoldInt8, BitfoldQat
from bench.engines.encoders import (
    OpenVinoEncoder,
    OpenVinoEncoderFloat,
    OrtEncoderFloat,
    OrtEncoderInt8,
)
from bench.engines.interface import Engine
from bench.engines.litert import LiteRt
from bench.engines.mnn import Mnn
from bench.engines.ncnn import Ncnn
from bench.engines.openvino import OpenVino, OpenVinoFloat
from bench.engines.ort import OrtFloat, OrtInt8
from bench.engines.pytorch import TorchBf16, TorchFloat, TorchQat, TorchQatBf16


def all_engines(bitfold: Path) -> list[Engine]:
    """Every engine, in the order of the table."""
    peers = [OrtInt8(), OpenVino(), LiteRt(), Ncnn(), Mnn()]
    return [BitfoldInt8(bitfold), *peers, BitfoldFloat(bitfold), OrtFloat(), OpenVinoFloat()]


def transformer_engines(bitfold: Path) -> list[Engine]:
    """The same names, with the recipes for transformers. The other peers have none here."""
    quantized = [BitfoldInt8(bitfold), OrtEncoderInt8(), OpenVinoEncoder()]
    return [*quantized, BitfoldFloat(bitfold), OrtEncoderFloat(), OpenVinoEncoderFloat()]


def start_engines(bitfold: Path, for_transformer: bool) -> list[Engine]:
    """The columns of `--suite start`."""
    peers = [OrtEncoderInt8(), OpenVinoEncoder()] if for_transformer else [OrtInt8(), OpenVino()]
    return [BitfoldDirect(bitfold), *peers]


def all_trainers(bitfold: Path) -> list[Engine]:
    """The rows of `--suite training`. Each times a training step rather than a call."""
    return [
        BitfoldQat(bitfold, "bitfold-qat", "Bitfold QAT, on labels", "--distill 0"),
        BitfoldQat(bitfold, "bitfold-distil", "Bitfold QAT, with its teacher"),
        TorchQat(),
        TorchQatBf16(),
        TorchFloat(),
        TorchBf16(),
    ]
