"""`Record` behaves as a frozen dataclass does."""

from dataclasses import FrozenInstanceError, field, fields, replace

import pytest

from interp.support.records import Record


class Tile(Record):
    rows: int
    is_wide: bool = field(default=False, kw_only=True)


class Panel(Tile):
    columns: int = 4


def test_records_compare_by_class_and_fields():
    assert Panel(2) == Panel(columns=4, rows=2) != Panel(2, 5)
    assert len({Panel(2), Panel(2, 4), Panel(2, is_wide=True), Tile(2)}) == 3
    assert repr(Panel(2, 5)) == "Panel(rows=2, is_wide=False, columns=5)"


def test_a_record_compares_by_its_fields_after_post_init():
    class Even(Tile):
        def __post_init__(self):
            vars(self)["rows"] += self.rows % 2

    assert Even(3) == Even(4)


def test_the_functions_of_dataclasses_take_records():
    assert [each.name for each in fields(Panel)] == ["rows", "is_wide", "columns"]
    assert replace(Panel(2, 5), rows=3) == Panel(3, 5)
    with pytest.raises(FrozenInstanceError):
        Panel(2).rows = 3


@pytest.mark.parametrize("make", [Panel, lambda: Tile(1, True), lambda: Tile(1, columns=2)])
def test_wrong_arguments_are_refused(make):
    with pytest.raises(TypeError, match="takes rows, is_wide"):
        make()
