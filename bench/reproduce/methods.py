"""The rows of the table."""

from dataclasses import dataclass

from bench.engines.interface import Engine
from bench.engines.ort import OrtFloat, OrtInt8


@dataclass(frozen=True)
class Method:
    """Either the options of `bitfold quantize`, or a peer with its first recipe."""

    name: str
    title: str
    options: str = ""
    peer: Engine | None = None

    @property
    def trains(self) -> bool:
        return "--epochs" in self.options.split()


def _textbook(bits: int, epochs: int = 0) -> Method:
    options = f"--scheme kmeans --bits {bits} --granularity tensor --rounding nearest --act-bits 32"
    name, title = f"textbook{bits}", f"Textbook k-means, {bits} bits"
    if not epochs:
        return Method(name, title, f"{options} --no-budget")
    options += f" --epochs {epochs} --distill 0 --no-budget"
    return Method(f"{name}-qat", f"{title}, QAT", options)


def _linear(bits: int) -> Method:
    options = f"--scheme static --bits {bits} --act-bits {bits} --no-budget"
    return Method(f"linear{bits}", f"Linear, {bits} bits", options)


def _codebook(bits: int) -> Method:
    options = f"--scheme kmeans --bits {bits} --no-budget"
    return Method(f"codebook{bits}", f"Codebook, {bits} bits", options)


FASTEST = Method("prune-speed", "Pruned for speed", "--goal speed --prune auto --epochs 10")

METHODS = (
    Method("float", "Float", peer=OrtFloat()),
    Method("ort-int8", "ONNX Runtime static int8", peer=OrtInt8()),
    *(_linear(bits) for bits in (8, 7)),
    *(_textbook(bits) for bits in (8, 4, 2)),
    _textbook(4, epochs=1),
    _textbook(2, epochs=5),
    *(_codebook(bits) for bits in (4, 3, 2)),
    Method("codebook2-qat", "Codebook, 2 bits, QAT", "--scheme kmeans --bits 2 --epochs 2"),
    Method(
        "codebook2-unlabelled",
        "Codebook, 2 bits, QAT without labels",
        "--scheme kmeans --bits 2 --epochs 2 --distill 1",
    ),
    Method(
        "codebook1-qat", "Codebook, 1 bit, QAT", "--scheme kmeans --bits 1 --epochs 5 --no-budget"
    ),
    Method(
        "linear4-qat", "Linear, 4 bits, QAT", "--scheme static --bits 4 --act-bits 4 --epochs 2"
    ),
    Method("prune-size", "Pruned for size", "--goal size --prune auto --epochs 10"),
    FASTEST,
)
