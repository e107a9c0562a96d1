"""The classic rules, and each way in which the current ones and "auto" differ from them."""

import numpy as np
import pytest

import interp
from interp.ir.dtypes import FLOAT32, INT32, INT64
from interp.ops.paddle.rules import Stored
from interp.tools.conformance.engines import Settings
from interp.tools.conformance.paddle_suite import Row, all_rows, failures, feeds_of, program_of

ROWS = {f"{row.operator}_{row.name}": row for row in all_rows()}
OLD, NEW = (2, 4, 0), (2, 6, 2)


@pytest.mark.parametrize("optimize", [False, True], ids=["plain", "optimised"])
@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_a_classic_rule(row, optimize):
    assert list(failures(row, Settings(optimize=optimize))) == []


def ones(*shape, dtype=FLOAT32):
    return np.ones(shape, dtype)


def outcome(operator, inputs, attributes, rules, **file):
    """The result's type, with `lod` after it if it has one, or None if it is refused."""
    row = Row(operator, "", inputs, attributes, [])
    try:
        model = interp.load(program_of(row, **file), paddle_rules=rules, optimize=False)
        (y,) = model.run(feeds_of(row)).values()
    except interp.ShapeError:
        return None
    return f"{y.dtype}{list(y.shape)}" + " lod" * isinstance(y, interp.LoDArray)


SEQUENCES = interp.LoDArray(ones(2, 3), [[0, 2]])
DIFFERENCES = [  # The operator, its inputs and attributes, and the classic and current outcomes.
    ("reduce_sum", [ones(2, 3)], {"reduce_all": True}, "float32[1]", "float32[]"),
    ("reduce_sum", [ones(2, 3)], {"dim": []}, None, "float32[]"),
    ("reduce_sum", [ones(2, 3)], {"dim": [1, -1]}, "float32[2]", None),
    ("reduce_sum", [ones()], {"dim": [0]}, None, "float32[]"),
    ("reduce_sum", [ones(2, 3)], {"dim": [2], "reduce_all": True}, None, None),
    ("reduce_sum", [ones(2, 3)], {"out_dtype": 2}, "int32[3]", "int32[3]"),
    ("reduce_max", [ones(2, 3)], {"out_dtype": 2}, "int32[3]", "float32[3]"),
    ("reduce_sum", [ones(2, 3, dtype=INT32)], {}, "int32[3]", "int64[3]"),
    ("reduce_sum", [ones(2, 3, dtype=bool)], {}, "bool[3]", "int64[3]"),
    ("reduce_sum", [ones(2, 3, dtype="uint8")], {}, "uint8[3]", "uint8[3]"),
    ("reduce_any", [ones(2, 3)], {}, None, "bool[3]"),
    ("reduce_sum", [SEQUENCES], {"dim": [1]}, "float32[2] lod", "float32[2]"),
    ("elementwise_add", [ones(3), ones(2, 3, 4)], {"axis": 1}, None, "float32[2, 3, 4]"),
    ("elementwise_add", [ones(2, 1), ones(1, 3)], {}, None, "float32[2, 3]"),
    ("elementwise_add", [ones(2, 3), ones(3, 1)], {"axis": 1}, "float32[2, 3]", None),
    ("elementwise_add", [ones(2, 1), ones(3, 1)], {"axis": 1}, None, None),
    ("elementwise_add", [ones(2, 3), ones(2, 3)], {"axis": 1}, None, "float32[2, 3]"),
    ("elementwise_add", [ones(2, 3, 4), ones(4, 1)], {"axis": 2}, *["float32[2, 3, 4]"] * 2),
    ("elementwise_add", [ones(2, 3, 4), ones(4, 1)], {}, None, None),
    ("elementwise_add", [ones(2), ones(2, dtype="float64")], {}, None, "float64[2]"),
    ("elementwise_add", [ones(2), ones(2, dtype=INT32)], {}, None, None),
]


@pytest.mark.parametrize(("operator", "inputs", "attributes", "classic", "current"), DIFFERENCES)
def test_where_the_rules_differ(operator, inputs, attributes, classic, current):
    case = operator, inputs, attributes
    assert outcome(*case, "classic", version=NEW) == classic
    assert outcome(*case, "current", version=OLD) == current
    assert outcome(*case, "auto", version=NEW) == (current or classic)
    old = outcome(*case, "auto", version=OLD)
    assert old == classic if classic else (old is None) == (current is None)


@pytest.mark.parametrize("version", [OLD, NEW])
@pytest.mark.parametrize(
    ("x", "attributes", "stored"),
    [
        (ones(3), {}, Stored(FLOAT32, (1,))),
        (ones(3), {}, Stored(FLOAT32, ())),
        (ones(2, 3, dtype=INT32), {}, Stored(INT32, (3,))),
        (ones(2, 3, dtype=INT32), {}, Stored(INT64, (3,))),
        (SEQUENCES, {"dim": [1]}, Stored(FLOAT32, (2,), lod_levels=1)),
    ],
)
def test_auto_goes_by_the_stored_type_before_the_version(x, attributes, stored, version):
    found = outcome("reduce_sum", [x], attributes, "auto", stored=stored, version=version)
    assert found == f"{stored.dtype}{list(stored.dims)}" + " lod" * stored.lod_levels


def test_a_refusal_on_loading_shows_open_sizes_plainly():
    program = program_of(ROWS["elementwise_add_y_of_higher_rank"], symbolic=True)
    with pytest.raises(interp.ShapeError, match=r"X is \[\?\], but Y is \[\?, \?, \?, \?\]"):
        interp.load(program, paddle_rules="classic")


def test_an_unknown_choice_of_rules():
    with pytest.raises(
        interp.ModelError, match="one of 'auto', 'classic', 'current', but is 'new'"
    ):
        interp.load(program_of(ROWS["reduce_sum_defaults"]), paddle_rules="new")
    with pytest.raises(interp.ModelError, match="paddle_rules must be one of"):
        interp.load(program_of(ROWS["reduce_sum_defaults"]), paddle_rules=np.zeros(2))


@pytest.mark.parametrize("name", ["div", "mod", "floordiv"])
@pytest.mark.parametrize("optimize", [False, True])
def test_an_integer_divisor_of_zero(name, optimize):
    row = Row(f"elementwise_{name}", "", [np.array([1, 2]), np.array([1, 0])], {}, [])
    with pytest.raises(interp.InputError, match=f"elementwise_{name}.* zero"):
        interp.load(program_of(row), optimize=optimize).run(feeds_of(row))
