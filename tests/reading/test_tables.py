import csv

import numpy as np
import pytest

import interp
from tests.helpers import assert_close, f32, i64, parse_model

VALUES = f32([[1.5, 2, -3], [1234.5, 0.25, 6]])
ROWS = "1.5,2,-3\n1234.5,0.25,6\n"
GERMAN = "1,5;2;-3\r\n1.234,5;0,25;6\r\n"


@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        GERMAN,
        "a,b,c\n" + ROWS,
        "x,y,z\n" + ROWS,
        "\ufeff" + ROWS,
        ("a\tb\tc\n" + ROWS.replace(",", "\t")).encode("utf-16"),
        ("Größe;b;c\n" + GERMAN).encode("cp1252"),
        "sep=;\n" + GERMAN,
        "Sales, March\n\na,b,c\n" + ROWS,
        "Sales\n" + ROWS,
        "Sales 2024;;\nRows;2;\n;;\na;b;c\n" + GERMAN + ";;\n;;\n",
        "Size,,Other\na,b,c\n" + ROWS,
        "a,b,c,\r1.5,2,-3,\r\r  \r1234.5,0.25,6,",
        '"a", "b", "c"\n"1.5", "2", "−3"\n"1,234.5", 2.5E-1, 6.0\n',
        '"1,5",2,-3\n"1234,5","0,25",6\n',
        "1,5;2;-3\n1\u00a0234,5;0,25;6\n",
        "id,a,b,c\nfirst,1.5,2,-3\nsecond,1234.5,0.25,6\n",
        "a,b,c,kind\n1.5,2,-3,iris\n1234.5,0.25,6,rose\n",
        ",0,1,2\n0,1.5,2,-3\n1,1234.5,0.25,6\n",
    ],
)
def test_every_spelling_gives_the_clean_files_result(read, content):
    assert_close(read("float[n,3]", "a.csv", content), VALUES)


@pytest.mark.parametrize(
    ("type_", "content", "expected"),
    [
        ("float[n]", "1\n2\n", f32([1, 2])),
        ("float[n]", "1,2\n", f32([1, 2])),
        ("float", "price\n7\n", f32(7)),
        ("float[n,1]", "Title\n\nprice\n1\n2\n", f32([[1], [2]])),
        ("int64[n,t]", "1 2\n3 4\n", i64([[1, 2], [3, 4]])),
        ("float[n,1]", "id,size\nen,1\nx,2\n", f32([[1], [2]])),
        ("float[n,1]", '"",size\nen,1\nid,2\n', f32([[1], [2]])),
        ("float[1,t]", "1\n2\n", f32([[1, 2]])),
        ("float[n,2,2]", "1,2,3,4\n", f32([[[1, 2], [3, 4]]])),
        ("float[n,t,2]", "1,2\n3,4\n", f32([[[1, 2], [3, 4]]])),
        ("float[n,2]", "1,234;0,5\n", f32([[1.234, 0.5]])),
        ("float[n,2]", "1.234;0,5\n", f32([[1234, 0.5]])),
        ("float[n,2]", "1.000E+03;0,5\n", f32([[1000, 0.5]])),
        ("float[n,2]", "1.234,5\n", f32([[1.234, 5]])),
        ("int64[n,2]", "12.0,9007199254740993\n", i64([[12, 2**53 + 1]])),
        (
            "int64[n,t]",
            'note,x\na,"[1, 2]"\nb,3 4\nc,"101,102"\n',
            i64([[1, 2], [3, 4], [101, 102]]),
        ),
    ],
)
def test_the_shape_and_dtype_are_the_inputs(read, type_, content, expected):
    assert_close(read(type_, "a.csv", content), expected)


@pytest.mark.parametrize(
    ("type_", "content", "message"),
    [
        ("float[n,2]", "a;b\n1,234;2\n", "line 2, column \"a\": holds '1,234', which may be"),
        ("float[n,2]", "1.234;2\n", "may be 1.234 or 1234"),
        ("float[n,2]", "a,b\n1,\n3,4\n", 'line 2, column "b": is empty'),
        ("float[n,2]", "n/a,n/a\n3,4\n", "line 1, .*'n/a', which is not a number"),
        ("float[n,2]", "oops,2\n3,4\n5,6\n", "line 1, .*'oops'"),
        ("float[n,2]", "a,b\nkg,m\n3,4\n", "line 2, .*'kg'"),
        ("float[n,2]", "1,2\n3\n5,6\n", "line 2: has 1 cells"),
        ("float[n,2]", "1,2\n3,4,5\n5,6\n", "line 2: has 3 cells"),
        ("float[n,2]", 'a,b\n1,2\n"3,4\n5,6\n', "line 3: has a stray quotation mark"),
        ("float[n,2]", "a,b,c\n1,oops,3\n4,5,6\n", "'oops', which is not a number"),
        ("float[n,2]", "a,b,label\n1,2,3\n", '"a", "b", "label", which do not fit'),
        ("float[n,1]", "1,5\n2,5\n", "decimal marks"),
        ("float[n,2]", "a,b\n", "holds no data"),
        ("float[n,2]", "\n,,\n", "holds no rows"),
        ("float[n,2]", "1,(3)\n", r"'\(3\)', which is not a number"),
        ("float[n,1]", "id,a\n1,2\n2,3\nTotal,5\n", "line 4: seems to hold totals"),
        ("int64[n,2]", "1,2.5\n", "2.5, where an integer belongs"),
        ("float[n,1]", 'a\n1\n""\n2\n', 'line 3, column "a": is empty'),
        ("string[n,2]", "red,big\nblue,small\nred,small\n", "line 1: seems to be data"),
        ("string[n]", "one\ntwo\n", 'calls its column "x"'),
        ("string[n]", "x\nGröße\n".encode("cp1252"), "line 2: is not UTF-8"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, type_, content, message):
    with pytest.raises(interp.InputError, match=f"a.csv: .*{message}"):
        read(type_, "a.csv", content)


@pytest.mark.parametrize(
    ("type_", "content", "expected"),
    [
        ("float[n,3]", "0,1,2\n1.5,2.0,-3.0\n", [[1.5, 2, -3]]),
        ("float[n,3]", "Title\n0;1;2\n1,5;2,0;-3,0\n", [[1.5, 2, -3]]),
        ("float[n,3]", "0,1,2\n0.1234567,1e-05,0.5\n", [[0.1234567, 1e-5, 0.5]]),
        ("float[n,3]", "0,1,2,kind\n1.5,2.0,-3.0,iris\n", [[1.5, 2, -3]]),
        ("float[n,3]", "Unnamed: 0,0,1,2\n0,4,5,6\n", [[4, 5, 6]]),
        ("float[n,k]", "index,0,1,2\n0,4,5,6\n", [[4, 5, 6]]),
        ("float[n,3]", ",0,1,2\n0,4,5,6\n", [[4, 5, 6]]),
        ("float[n,2]", ",2023,2024\nnorth,4,5\n", [[4, 5]]),
        ("float[n,1]", ",0\n0,4\n1,5\n", [[4], [5]]),
        ("float[n,1]", "0\n1.0\n2.5\n", [[1], [2.5]]),
        ("float[n,8]", "0,1,2,3,4,5,6,7\n0,0,9,0,0,0,0,0\n", [[0, 0, 9, 0, 0, 0, 0, 0]]),
        ("bool[n,2]", "0,1\nTrue,False\n", [[True, False]]),
        ("string[n,2]", "0,1\na,b\n", [["a", "b"]]),
        ("float[1,3]", "0,1,2\n3,4,5\n", [[3, 4, 5]]),
        # In these the first line is data.
        ("float[2,3]", "0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]]),
        ("float[n,3]", "0,1,2\n", [[0, 1, 2]]),
        ("int64[n,3]", "0.0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]]),
        ("float[n,3]", "a,b,c\n0,1,2\n3.0,4.0,5.0\n", [[0, 1, 2], [3, 4, 5]]),
        ("float[n,3]", "1,2,3\n4,5,6\n7,8,9\n", [[1, 2, 3], [4, 5, 6], [7, 8, 9]]),
        ("string[n,2]", "good,0\nbad,1\n", [["good", "0"], ["bad", "1"]]),
    ],
)
def test_a_header_of_numbers_is_told_from_data(read, type_, content, expected):
    actual = read(type_, "a.csv", content)
    assert actual.tolist() == np.array(expected, actual.dtype).tolist()


@pytest.mark.parametrize(
    "content",
    [
        "0,1,2\n3,4,5\n",
        "0,1,2\n" + ROWS,
        "0\n1\n0\n",
        "0,1\n0.0998334,0.995004\n",
        "0,1,2,3,4,5,6,7\n" * 2,
        "400,410,420\n0.5,0.6,0.7\n0.1,0.2,0.3\n",
    ],
)
def test_a_line_that_may_be_a_header_or_data_is_named(read, content):
    with pytest.raises(interp.InputError, match=r"line 1: .* may be a header"):
        read("float[n,k]", "a.csv", content)


def test_a_row_that_holds_the_inputs_name_is_no_header(tmp_path):
    (path := tmp_path / "a.csv").write_text("5,0\n6,7\n")
    model = interp.load(parse_model('g (float[n,2] "0") => (float[n,2] y) { y = Neg("0") }'))
    assert interp.read_inputs(model, path)["0"].tolist() == [[5, 0], [6, 7]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('x\n a\n""\n\nb \n', [" a", "", "b "]),
        ("id,x\n1, the\n2,end\n", [" the", "end"]),
        ("id, x\n1, the\n", ["the"]),
        ('id,x\n1, "a,b"\n', ["a,b"]),
    ],
)
def test_text_keeps_its_spaces_unless_the_table_is_padded(read, content, expected):
    assert read("string[n]", "a.csv", content).tolist() == expected


def test_columns_go_to_the_inputs_of_their_names(tmp_path):
    text = "g (float[n,1] age, string[n] city) => (float[n,1] y) { y = Neg(age) }"
    (path := tmp_path / "a.csv").write_text('People\nCity ;other;AGE\n"a;\nb";x;1,5\n007;y;2\n')
    found = interp.read_inputs(interp.load(parse_model(text)), path)
    assert found["age"].tolist() == [[1.5], [2]]
    assert found["city"].tolist() == ["a;\nb", "007"]


def test_a_long_cell_is_read_and_the_limit_of_the_csv_module_stays(read):
    assert read("int64[n,t]", "t.csv", "x\n" + "7 " * 100_000).shape == (1, 100_000)
    assert csv.field_size_limit() < 200_000
