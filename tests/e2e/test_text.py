"""Text becomes the ids that the `tokenizers` package gives."""

import base64
import csv
import json
import struct
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pytest
from driver import Bitfold
from onnx import helper
from small_models import Shape, echo_inputs, port, save_model
from tokenizers import AddedToken, Regex, Tokenizer, models, processors
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

KNOWN = [
    "It's a charming, often affecting journey. They'll pay $1,234.50 for 12 tickets!",
    "The other theatre: unflinchingly bleak -- and desperate... banana bandana",
    "नमस्ते दुनिया, यह एक परीक्षण है। Größe, café and 中文",
]
TEXTS = [
    *KNOWN,
    '"Quoted" at the start,  two  spaces and one after ',
    "  İstanbul ÀÉÎ ΟΔΟΣ cafe\u0301 ﬁn ½ ① \uff21\uff22 x²",
    "क़िताब हिन्दी ४२ 日本語のテキスト、한국어 😀 👨\u200d👩\u200d👧 🇩🇪",
    "zero\u200bwidth no\u00a0break soft\u00adhyphen bell\x07 \ufffd wide\u3000space",
    "a [MASK] b[MASK]c <x> <x>y GOOD goods [SEP]",
    "ana" * 40 + " 0123456789 snake_case",
]
SPECIAL = ["[UNK]", "[PAD]", "[CLS]", "[SEP]"]
INPUTS = ["input_ids", "attention_mask", "token_type_ids", "position_ids"]


def pieces_of(tokenizer: Tokenizer, texts: Sequence[str], longest: int) -> list[str]:
    """Each stretch of up to `longest` characters in the words of the texts, shortest first."""
    words = [
        word
        for text in texts
        for word, _ in (tokenizer.pre_tokenizer or pre.Sequence([])).pre_tokenize_str(
            tokenizer.normalizer.normalize_str(text) if tokenizer.normalizer else text
        )
    ]
    sizes = range(1, longest + 1)
    found = {word[i : i + n] for word in words for i in range(len(word)) for n in sizes}
    return sorted(found, key=lambda piece: (len(piece), piece))


def numbered(tokens: Sequence[str]) -> dict[str, int]:
    return {token: i for i, token in enumerate(dict.fromkeys([*SPECIAL, *tokens]))}


def word_piece(pieces: list[str]) -> models.Model:
    return models.WordPiece(numbered([*pieces, *(f"##{p}" for p in pieces)]), unk_token="[UNK]")


def bpe(pieces: list[str], **options: object) -> models.Model:
    merges = [(p[:cut], p[cut:]) for p in pieces for cut in range(1, len(p))]
    np.random.default_rng(0).shuffle(merges)
    vocabulary = numbered([*pieces, *(f"<0x{byte:02X}>" for byte in range(256))])
    return models.BPE(vocabulary, merges[::2], **options)


def marked_bpe(pieces: list[str]) -> models.Model:
    tokens = [start + p + end for p in pieces for start in ("", "##") for end in ("", "</w>")]
    merges = [(p[0], "##" + p[1] + end) for p in pieces if len(p) == 2 for end in ("", "</w>")]
    marks = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
    return models.BPE(numbered(tokens), merges, unk_token="[UNK]", **marks)


def unigram(pieces: list[str], byte_fallback: bool = False) -> models.Model:
    tokens = list(numbered([*pieces, *(f"<0x{byte:02X}>" for byte in range(256))]))
    scores = -np.random.default_rng(0).integers(1, 64, len(tokens)) / 8
    return models.Unigram(list(zip(tokens, scores.tolist(), strict=True)), 0, byte_fallback)


def word_level(pieces: list[str]) -> models.Model:
    return models.WordLevel(numbered(pieces), unk_token="[UNK]")


def character_map() -> bytes:
    """A double-array trie in SentencePiece's layout, which turns 'a' into 'xy'."""
    units = [0] * 512
    units[0] = 256 << 10
    units[256 ^ ord("a")] = 1 << 10 | 1 << 8 | ord("a")
    units[256 ^ ord("a") ^ 1] = 1 << 31
    return struct.pack("<513I", 4 * 512, *units) + b"xy\0"


def built(
    model: Callable[[list[str]], models.Model],
    normalizer: norm.Normalizer | None = None,
    pre_tokenizer: pre.PreTokenizer | None = None,
    texts: Sequence[str] = KNOWN,
    longest: int = 4,
) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.model = model(pieces_of(tokenizer, texts, longest))
    tokenizer.add_special_tokens([*SPECIAL, AddedToken("[MASK]", lstrip=True, normalized=False)])
    tokenizer.add_tokens([AddedToken("<x>", rstrip=True), AddedToken("Good", single_word=True)])
    return tokenizer


def bert() -> Tokenizer:
    tokenizer = built(word_piece, norm.BertNormalizer(), pre.BertPreTokenizer())
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
    )
    return tokenizer


def saved(tokenizer: Tokenizer, folder: Path) -> Path:
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder / "tokenizer.json"


def lines_file(folder: Path, lines: Sequence[str], name: str = "samples.txt") -> Path:
    (folder / name).write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return folder / name


def token_model(folder: Path, shape: Shape = ("batch", "length")) -> Path:
    inputs = dict.fromkeys(INPUTS, (shape, np.int64))
    return echo_inputs(folder, inputs, output_names=["ids", "mask", "types", "positions"])


def fed(
    bitfold: Bitfold, tokenizer: Tokenizer, data: Path, shape: Shape = ("batch", "length")
) -> dict[str, list[list[int]]]:
    """The rows that each input gets."""
    model = token_model(data.parent, shape)
    rows: dict[str, list[list[int]]] = {}
    arrays = bitfold.outputs(model, data, "--tokenizer", saved(tokenizer, data.parent))
    for name, array in arrays.items():
        rows.setdefault(name.split("/")[0], []).extend(array.tolist())
    return rows


def check_ids(bitfold: Bitfold, tokenizer: Tokenizer, folder: Path) -> None:
    ids = fed(bitfold, tokenizer, lines_file(folder, TEXTS))["ids"]
    assert ids == [tokenizer.encode(text).ids for text in TEXTS]


MODELS = {
    "bert": bert,
    "byte-level": lambda: built(bpe, None, pre.ByteLevel(add_prefix_space=False)),
    "byte-fallback": lambda: built(
        lambda p: bpe(p, unk_token="[UNK]", byte_fallback=True),
        norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]),
    ),
    "fused-unknown": lambda: built(
        lambda p: bpe(p, unk_token="[UNK]", fuse_unk=True, ignore_merges=True),
        None,
        pre.Whitespace(),
    ),
    "marked-bpe": lambda: built(marked_bpe, None, pre.Whitespace()),
    "unigram": lambda: built(unigram, norm.NFKC(), pre.Metaspace()),
    "unigram-bytes": lambda: built(lambda p: unigram(p, True), None, pre.Metaspace()),
}
NORMALIZERS = [
    norm.BertNormalizer(),
    norm.BertNormalizer(handle_chinese_chars=False, strip_accents=True, lowercase=False),
    *(step() for step in (norm.NFC, norm.NFD, norm.NFKC, norm.NFKD, norm.Lowercase, norm.Nmt)),
    norm.Sequence([norm.NFD(), norm.StripAccents(), norm.Strip()]),
    norm.Replace(Regex(r" {2,}|\d"), "_"),
    norm.Precompiled(character_map()),
]
BEHAVIOURS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
PRE_TOKENIZERS = [
    pre.Whitespace(),
    pre.ByteLevel(),
    pre.Metaspace(prepend_scheme="first", split=False),
    pre.CharDelimiterSplit("a"),
    pre.Sequence([pre.WhitespaceSplit(), pre.Digits(), pre.Metaspace(prepend_scheme="first")]),
    pre.Digits(individual_digits=True),
    pre.Split(Regex(r"(?i:'s|'ll)|\p{L}+|\p{N}{1,3}|\s+(?!\S)"), "removed", invert=True),
    *(pre.Punctuation(behaviour) for behaviour in BEHAVIOURS),
]


@pytest.mark.parametrize("name", MODELS)
def test_each_model_gives_the_same_ids(bitfold: Bitfold, tmp_path: Path, name: str) -> None:
    check_ids(bitfold, MODELS[name](), tmp_path)


@pytest.mark.parametrize("step", NORMALIZERS, ids=lambda step: type(step).__name__)
def test_normalizers(bitfold: Bitfold, tmp_path: Path, step: norm.Normalizer) -> None:
    check_ids(bitfold, built(unigram, step, None, TEXTS, longest=1), tmp_path)


@pytest.mark.parametrize("step", PRE_TOKENIZERS, ids=lambda step: type(step).__name__)
def test_pre_tokenizers(bitfold: Bitfold, tmp_path: Path, step: pre.PreTokenizer) -> None:
    check_ids(bitfold, built(word_piece, None, step, TEXTS, longest=2), tmp_path)


@pytest.mark.parametrize(
    ("processor", "side"),
    [
        (bert().post_processor, "right"),
        (processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2)), "left"),
        (processors.RobertaProcessing(("[SEP]", 3), ("[CLS]", 2)), "right"),
        (processors.Sequence([processors.ByteLevel()]), "right"),
    ],
)
def test_pairs_are_cut_and_padded_for_a_fixed_shape(
    bitfold: Bitfold, tmp_path: Path, processor: processors.PostProcessor, side: str
) -> None:
    tokenizer = bert()
    tokenizer.post_processor = processor
    tokenizer.enable_truncation(32, direction=side)
    tokenizer.enable_padding(length=32, pad_id=1, direction=side)
    pairs = [(first, second) for first in TEXTS for second in TEXTS]
    with (tmp_path / "pairs.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("premise", "hypothesis"), *pairs])
    rows = fed(bitfold, tokenizer, tmp_path / "pairs.csv", (4, 32))
    expected = [tokenizer.encode(*pair) for pair in pairs]
    assert rows["ids"] == [encoding.ids for encoding in expected]
    assert rows["types"] == [encoding.type_ids for encoding in expected]
    assert rows["mask"] == [encoding.attention_mask for encoding in expected]
    for positions, mask in zip(np.array(rows["positions"]), np.array(rows["mask"]), strict=True):
        assert positions[mask == 1].tolist() == list(range(mask.sum()))


@pytest.mark.parametrize("header", ["sentence\tlabel", "tweet\tmood", ""])
@pytest.mark.parametrize("quoted", [False, True])
def test_tsv_is_read_with_or_without_quoting(
    bitfold: Bitfold, tmp_path: Path, header: str, quoted: bool
) -> None:
    fields = ['"' + text.replace('"', '""') + '"' for text in TEXTS] if quoted else TEXTS
    data = lines_file(tmp_path, [header, *(f"{text}\t1" for text in fields)], "samples.tsv")
    tokenizer = MODELS["byte-level"]()
    assert fed(bitfold, tokenizer, data)["ids"] == [tokenizer.encode(text).ids for text in TEXTS]


def classifier(folder: Path, width: int) -> Path:
    """The mean of a sample's embeddings, then a linear layer."""
    random = np.random.default_rng(0)
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["embedded"]),
        helper.make_node("ReduceMean", ["embedded"], ["mean"], axes=[1], keepdims=0),
        helper.make_node("MatMul", ["mean", "weights"], ["logits"]),
    ]
    weights = {
        "table": random.standard_normal((1024, width), np.float32),
        "weights": random.standard_normal((width, 2), np.float32),
    }
    inputs = [port("input_ids", ["batch", "length"], np.int64)]
    return save_model(folder / "text.onnx", nodes, inputs, [port("logits", ["batch", 2])], weights)


@pytest.mark.parametrize(("width", "stored"), [(384, True), (8, False)])
def test_a_tokenizer_is_stored_if_the_model_dwarfs_it(
    bitfold: Bitfold, tmp_path: Path, width: int, stored: bool
) -> None:
    model, output = classifier(tmp_path, width), tmp_path / "int8.onnx"
    data = lines_file(tmp_path, [f"{text}\t{i % 2}" for i, text in enumerate(TEXTS)], "a.tsv")
    flag = ["--tokenizer", saved(bert(), tmp_path)]
    bitfold("quantize", model, "--data", data, "-o", output, "--bits", 8, "--no-budget", *flag)
    if stored:
        result = bitfold.json("eval", output, "--data", data)
        assert result["accuracy"] is not None
        assert result == bitfold.json("eval", output, "--data", data, *flag)
    else:
        assert "--tokenizer" in bitfold.rejects("eval", output, "--data", data)


def test_training_on_text_lowers_the_loss(bitfold: Bitfold, tmp_path: Path) -> None:
    rows = [f"{text} {i}\t{i % 2}" for i, text in enumerate(KNOWN[:2] * 16)]
    data, flag = lines_file(tmp_path, rows, "a.tsv"), ["--tokenizer", saved(bert(), tmp_path)]
    arguments = ["--data", data, "--epochs", 3, "-o", tmp_path / "tuned.onnx", *flag]
    epochs = bitfold.json("train", classifier(tmp_path, 8), *arguments)["epochs"]
    assert epochs[-1]["loss"] < epochs[1]["loss"]


def test_cutting_is_reported(bitfold: Bitfold, tmp_path: Path) -> None:
    line = ["run", token_model(tmp_path), "--tokenizer", saved(bert(), tmp_path)]
    line += ["--input", lines_file(tmp_path, ["a " * 600])]
    assert "cut to 512 tokens" in bitfold.json(*line)["warnings"][0]
    assert bitfold.json(*line, "--max-length", 700)["warnings"] == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"normalizer": {"type": "Shout"}}, "normalizer 'Shout'"),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "pre-tokenizer 'UnicodeScripts'"),
        ({"post_processor": {"type": "Frame"}}, "post-processor 'Frame'"),
        ({"model": {"type": "BPE", "vocab": {}, "merges": [], "dropout": 0.1}}, "dropout"),
        ({"model": {"type": "BPE", "vocab": {}, "merges": ["a b"]}}, "vocabulary lacks"),
        ({"model": {"type": "WordPiece"}}, "'vocab' not found"),
        ({"normalizer": {"type": "Replace", "pattern": {"Regex": "("}}}, "expression '('"),
        (
            {
                "normalizer": {
                    "type": "Precompiled",
                    "precompiled_charsmap": base64.b64encode(character_map()[:99]).decode(),
                }
            },
            "map is damaged",
        ),
    ],
)
def test_what_cannot_be_reproduced_is_named(
    bitfold: Bitfold, tmp_path: Path, change: dict[str, object], cause: str
) -> None:
    (tmp_path / "odd.json").write_text(json.dumps(json.loads(bert().to_str()) | change))
    line = ["run", token_model(tmp_path), "--input", lines_file(tmp_path, TEXTS)]
    assert cause in bitfold.rejects(*line, "--tokenizer", tmp_path / "odd.json")


def test_text_in_another_encoding_is_refused_by_line(bitfold: Bitfold, tmp_path: Path) -> None:
    (tmp_path / "latin.txt").write_bytes("fine\ncafé\n".encode("latin-1"))
    line = ["run", token_model(tmp_path), "--tokenizer", saved(bert(), tmp_path)]
    assert "line 2: it is not UTF-8" in bitfold.rejects(*line, "--input", tmp_path / "latin.txt")
