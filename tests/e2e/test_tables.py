"""Tables of numbers, as Python's csv module and spreadsheets save them."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pytest
from driver import Bitfold
from small_models import echo_inputs, echo_model

VALUES = np.random.default_rng(0).standard_normal((12, 3)).round(4)
LABELS = [int(np.argmax(row)) if i % 4 else int(np.argmin(row)) for i, row in enumerate(VALUES)]
HEADER = ["größe", "b, or c", "d", "label"]
ROWS = [[*row, label] for row, label in zip(VALUES.tolist(), LABELS, strict=True)]
TABLE = [HEADER, *ROWS]
COMMAS = [HEADER, *([str(cell).replace(".", ",") for cell in row] for row in ROWS)]

Rows = Sequence[Sequence[object]]


def written(folder: Path, rows: Rows, encoding: str = "utf-8", **dialect: object) -> Path:
    path = folder / ("table.TSV" if dialect.get("delimiter") == "\t" else "table.csv")
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


FORMS: dict[str, tuple[Rows, dict[str, object]]] = {
    "crlf": (TABLE, {}),
    "lf": (TABLE, {"lineterminator": "\n"}),
    "cr": (TABLE, {"lineterminator": "\r"}),
    "bom": ([row[::-1][:1] + row[:3] for row in TABLE], {"encoding": "utf-8-sig"}),
    "utf-16": (TABLE, {"encoding": "utf-16", "delimiter": "\t"}),
    "windows-1252": (TABLE, {"encoding": "cp1252"}),
    "all-quoted": (TABLE, {"quoting": csv.QUOTE_ALL}),
    "semicolons": (COMMAS, {"delimiter": ";"}),
    "quoted-decimal-commas": (COMMAS, {}),
    "title": ([["Samples, 2024"], [], *TABLE], {}),
    "padded-title": ([["Samples", "", "", ""], *TABLE], {}),
    "empty-rows": ([*TABLE[:4], [], [""] * 4, *TABLE[4:], [" "]], {}),
    "empty-column": ([[*row, ""] for row in TABLE], {}),
    "pandas-index": ([["", *HEADER], *([7 * i, *row] for i, row in enumerate(ROWS))], {}),
    "counter": ([["n", *HEADER], *([i + 1, *row] for i, row in enumerate(ROWS))], {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_values_and_labels(bitfold: Bitfold, tmp_path: Path, form: str) -> None:
    rows, options = FORMS[form]
    model, data = echo_model(tmp_path, ["batch", 3]), written(tmp_path, rows, **options)
    np.testing.assert_array_equal(bitfold.outputs(model, data)["y"], VALUES.astype(np.float32))
    assert bitfold.json("eval", model, "--data", data)["accuracy"] == 75


@pytest.mark.parametrize("header", [[], [0, 1, 2]])
@pytest.mark.parametrize("shape", [["batch", "features"], [5, 1, 3]])
def test_a_table_needs_no_names(
    bitfold: Bitfold, tmp_path: Path, header: list[int], shape: list[int | str]
) -> None:
    data = written(tmp_path, [header, *VALUES.tolist()])
    result = bitfold.outputs(echo_model(tmp_path, shape), data)["y"]
    np.testing.assert_array_equal(result.reshape(-1, 3), VALUES.astype(np.float32))


def test_inputs_take_the_columns_of_their_names(bitfold: Bitfold, tmp_path: Path) -> None:
    inputs = {"Age": (["batch", 1], np.int64), "fare": (["batch"], np.float32)}
    model = echo_inputs(tmp_path, inputs, output_names=["years", "price"])
    rows = [["fare", "name", "Age"], [7.25, "Ann", 22], [71.5, "Bo", 38]]
    result = bitfold.outputs(model, written(tmp_path, rows))
    assert result["years"].tolist() == [[22], [38]]
    assert result["price"].tolist() == [7.25, 71.5]
    data = written(tmp_path, [row[:2] for row in rows])
    assert "no column for input 'Age'" in bitfold.rejects("run", model, "--input", data)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n3,\n", "line 3, column 'b': '' is not a finite number"),
        ("a,b\n\n1,NA\n", "line 3, column 'b': 'NA'"),
        ("5,nan\n1,2\n", "line 1, column 2: 'nan'"),
        ("a,b\n1,2\n1,2,3\n", "line 3 has 3 fields"),
        ('a,b\n1,2\n"3,4\n', "line 3 has a stray quote"),
        ('a,b\n"1,234",5\n', "'1,234' on line 2 may have a decimal comma or grouped thousands"),
        ("a;b\n1,5;2.500\n", "beside '2.500' on line 2"),
        ("1.5,2,1\n3,4,0\n", "head the labels 'label'"),
        ("a,b,label\n1,2,0\n1,2,1\n1,2,\n", "line 4: the label ''"),
        ("a,b\n", "no samples"),
        ("", "no samples"),
    ],
)
def test_doubtful_tables_are_explained(
    bitfold: Bitfold, tmp_path: Path, text: str, cause: str
) -> None:
    (tmp_path / "table.csv").write_text(text)
    model = echo_model(tmp_path, ["batch", 2])
    assert cause in bitfold.rejects("run", model, "--input", tmp_path / "table.csv")


def test_labels_that_are_no_classes_are_ignored_aloud(bitfold: Bitfold, tmp_path: Path) -> None:
    data = written(tmp_path, [["a", "b", "target"], [1, 2, 0.5], [3, 4, 2.5]])
    result = bitfold.json("run", echo_model(tmp_path, ["batch", 2]), "--input", data)
    assert "column 'target' is ignored" in result["warnings"][0]
