"""Transformer encoders and their parts, in the forms that exporters write."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from driver import onnxruntime_outputs
from graph_cases import Fed, check_against_onnxruntime, op, weights

EXPORTS = sorted((Path(__file__).parent / "encoders").glob("*.onnx"))
LOWEST = float(np.finfo(np.float32).min)


def mean(x, *axes, keepdims=1):
    return op("ReduceMean", x, list(axes), keepdims=keepdims)


def pytorch_norm(x, *axes):
    centered = op("Sub", x, mean(x, *axes))
    return op("Div", centered, op("Sqrt", op("Add", mean(op("Pow", centered, 2.0), *axes), 1e-3)))


def keras_norm(x):
    center = mean(x, -1)
    centered = op("Sub", x, center)
    root = op("Sqrt", op("Add", mean(op("Mul", centered, centered), -1), 1e-3))
    factor = op("Mul", op("Reciprocal", root), weights(37))
    return op("Add", op("Mul", x, factor), op("Sub", weights(37), op("Mul", center, factor)))


def flax_norm(x):
    def average(value):
        return op("Mul", op("ReduceSum", value, [1], keepdims=0), 1 / 5)

    def column(value):
        return op("Reshape", value, [-1, 1, 37])

    center = average(x)
    variance = op("Max", 0.0, op("Sub", average(op("Mul", x, x)), op("Mul", center, center)))
    inverse = op("Reciprocal", op("Sqrt", op("Add", column(variance), 1e-3)))
    return op("Mul", op("Sub", x, column(center)), op("Mul", inverse, weights(1, 5, 1)))


def rms_norm(x):
    inverse = op("Div", 1.0, op("Sqrt", op("Add", mean(op("Pow", x, 2.0), -1), 1e-3)))
    return op("Mul", weights(37), op("Mul", x, inverse))


def erf_gelu(x, divisor=2**0.5):
    return op("Mul", op("Mul", x, op("Add", op("Erf", op("Div", x, divisor)), 1.0)), 0.5)


def tanh_gelu(x):
    inner = op("Mul", 0.7978845608, op("Add", x, op("Mul", op("Pow", x, 3.0), 0.044715)))
    return op("Mul", op("Mul", x, 0.5), op("Add", 1.0, op("Tanh", inner)))


def fixed(*shape, **options):
    return Fed(shape, fixed=True, **options)


def attention(finish, keys=19):
    def heads(tokens, size, perm):
        return op("Transpose", fixed(2, tokens, 3, size, low=-1, high=1), perm=perm)

    scores = op("MatMul", heads(13, 10, [0, 2, 1, 3]), heads(keys, 10, [0, 2, 3, 1]))
    mixed = op("MatMul", finish(scores), heads(keys, 21, [0, 2, 1, 3]))
    return op("Transpose", mixed, perm=[0, 2, 1, 3])


def softmax(x):
    return op("Softmax", x, axis=-1)


def guarded(scores):
    """Some queries have no key at all."""
    shares = softmax(op("Add", scores, op("Where", fixed(2, 1, 13, 1, dtype=bool), 0.0, -np.inf)))
    return op("Where", op("IsNaN", shares), 0.0, shares)


X = Fed((3, 5, 37), high=6)
MASK = fixed(2, 1, 1, 19, dtype=bool)

# Each with the kernels that it runs on.
FORMS = {
    "pytorch norm": (
        op("Add", op("Mul", pytorch_norm(X, -2, -1), weights(5, 37)), weights(37)),
        ["LayerNormalization"],
    ),
    "keras norm": (keras_norm(X), ["LayerNormalization"]),
    "flax norm": (flax_norm(X), ["Transpose", "LayerNormalization", "Transpose"]),
    "rms norm": (rms_norm(X), ["RMSNormalization"]),
    "gain by row": (
        op("Mul", pytorch_norm(X, -1), weights(5, 1)),
        ["LayerNormalization", "Mul"],
    ),
    "erf gelu": (erf_gelu(X), ["Gelu"]),
    "tanh gelu": (tanh_gelu(X), ["Gelu"]),
    "nearly gelu": (erf_gelu(X, 1.4), ["Div", "Erf", "Add", "Mul", "Mul"]),
    "no mask": (attention(lambda s: softmax(op("Div", s, 3.0)), keys=150), ["attention float"]),
    "bias, then scale": (
        attention(lambda s: softmax(op("Mul", op("Add", weights(3, 13, 19), s), 0.4))),
        ["attention float"],
    ),
    "masked fill": (
        attention(lambda s: softmax(op("Where", MASK, LOWEST, s))),
        ["Where", "attention float"],
    ),
    "nan guard": (attention(guarded), ["Where", "attention float"]),
}

Q, KV, PAST = fixed(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 3, 8)
TURNS = weights(9, 3), weights(9, 3), fixed(2, 5, dtype=np.int64, low=0, high=9)
OPERATORS = {
    "norm with moments": op("LayerNormalization", X, weights(37), weights(37), outputs=3),
    "rms": op("RMSNormalization", X, weights(5, 37), axis=1),
    "gelu": op("Gelu", Fed((3, 211), low=-9, high=9)),
    "long softmax": softmax(Fed((3, 211), low=-60, high=60)),
    "grouped and causal": op("Attention", Q, fixed(*KV), fixed(*KV), is_causal=1, softcap=4.0),
    "past": op(
        "Attention",
        *(Q, fixed(*KV), fixed(*KV), weights(5, 10), fixed(*PAST), fixed(*PAST)),
        outputs=3,
    ),
    "heads in one axis": op(
        "Attention", *(fixed(2, 5, 12) for _ in "qkv"), q_num_heads=3, kv_num_heads=3
    ),
    "rotary": op("RotaryEmbedding", Q, *TURNS, rotary_embedding_dim=6),
    "interleaved": op("RotaryEmbedding", fixed(2, 5, 12), *TURNS, interleaved=1, num_heads=2),
    "weights on the left": op("MatMul", weights(7, 5), X),
    "vector of weights": op("MatMul", X, weights(37)),
    "vector on the left": op("MatMul", weights(5), X),
    "stack of weights": op("MatMul", fixed(2, 3, 5, 37), weights(3, 37, 9)),
    "wider stack": op("MatMul", Fed((5, 37)), weights(2, 1, 37, 9)),
}


def kernels_of(bitfold, model, *options):
    layers = bitfold.json("bench", model, "--seconds", 0.001, *options)["layers"]
    return [layer["kernel"] for layer in layers]


def sqnr_db(actual, expected):
    return 10 * np.log10(np.square(expected).sum() / (np.square(actual - expected).sum() + 1e-30))


@pytest.mark.parametrize("name", FORMS)
def test_a_decomposed_form_is_fused_and_keeps_its_values(bitfold, tmp_path, name):
    result, kernels = FORMS[name]
    check_against_onnxruntime(bitfold, tmp_path, result)
    assert kernels_of(bitfold, tmp_path / "model.onnx") == kernels


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_matches_onnxruntime(bitfold, tmp_path, name):
    check_against_onnxruntime(bitfold, tmp_path, OPERATORS[name], opset=23)


@pytest.fixture(scope="module")
def sentences():
    random = np.random.default_rng(0)
    mask = np.arange(21) < random.integers(3, 22, (24, 1))
    return {
        "input_ids": random.integers(0, 40, mask.shape),
        "attention_mask": mask.astype(np.int64),
    }


def logits(bitfold, model, feed, folder, *options, **settings):
    np.savez(folder / "feed.npz", **feed)
    return bitfold.outputs(model, folder / "feed.npz", *options, **settings)["logits"]


@pytest.mark.parametrize("model", EXPORTS, ids=lambda path: path.stem)
def test_an_exported_encoder_is_quantized_unaided(bitfold, tmp_path, sentences, model):
    expected = onnxruntime_outputs(model, sentences)["logits"]
    assert sqnr_db(logits(bitfold, model, sentences, tmp_path), expected) > 100

    quantized = tmp_path / "quantized.onnx"
    bitfold("quantize", model, "--data", tmp_path / "feed.npz", "-o", quantized)
    onnx.checker.check_model(quantized, full_check=True)
    actual = logits(bitfold, quantized, sentences, tmp_path, "--threads", 1)
    assert sqnr_db(actual, expected) > 25
    assert sqnr_db(onnxruntime_outputs(quantized, sentences)["logits"], actual) > 40

    shapes = [word for name in sentences for word in ("--shape", f"{name}=1,21")]
    kernels = kernels_of(bitfold, quantized, *shapes)
    assert kernels.count("attention int8") == 2
    assert "normalize, quantize" in kernels
    # Of the last layer, only the keys and the values need every token. The newer exporter's
    # sizes do not prove that of the queries.
    whole = sum(kernel.startswith("gemm int8 6x") for kernel in kernels)
    assert whole <= 6 + (3 if "dynamo" in model.stem else 2)

    scalar = {"BITFOLD_ISA": "scalar"}
    other = logits(bitfold, quantized, sentences, tmp_path, "--threads", 3, env=scalar)
    np.testing.assert_array_equal(other, actual)
    length = sentences["attention_mask"][1].sum()
    unpadded = {name: array[1:2, :length] for name, array in sentences.items()}
    np.testing.assert_array_equal(logits(bitfold, quantized, unpadded, tmp_path), actual[1:2])
