"""Which buffers share memory."""

from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from interp.program.memory_plan import assign_slots

BUFFERS = st.sampled_from("abcdefgh")


def _slots(steps, donors=(), **sizes):
    slots = assign_slots(steps.split(), dict(donors), lambda buffer: sizes.get(buffer, 1))
    return [slots[buffer] for buffer in sorted(slots)]


def test_a_chain_takes_turns_between_two_slots():
    assert _slots("a ab bc cd d") == [0, 1, 0, 1]


def test_a_result_takes_over_a_donor_that_dies():
    assert _slots("a ab bc c", {"b": "a", "c": "b"}) == [0, 0, 0]


def test_a_donor_that_lives_on_is_left_alone():
    assert _slots("a ab ab", {"b": "a"}) == [0, 1]


def test_a_donor_is_given_away_once():
    assert _slots("a abc bc", {"b": "a", "c": "a"}) == [0, 0, 1]


def test_the_smallest_free_slot_that_fits_is_chosen():
    assert _slots("abc d", a=100, b=10, c=5, d=8) == [0, 1, 2, 1]


@given(
    st.lists(st.lists(BUFFERS, max_size=4), max_size=10),
    st.dictionaries(BUFFERS, st.lists(BUFFERS, max_size=3)),
)
def test_buffers_of_one_slot_are_never_alive_together(uses, donors):
    slots = assign_slots(uses, donors, ord)
    lives = {b: [i for i, used in enumerate(uses) if b in used] for used in uses for b in used}
    assert slots.keys() == lives.keys()
    for pair in combinations(slots, 2):
        old, new = sorted(pair, key=lambda buffer: (lives[buffer][0], lives[buffer][-1]))
        if slots[old] == slots[new] and lives[old] != lives[new]:
            assert lives[old][-1] <= lives[new][0]
            is_handed_on = any(slots.get(donor) == slots[new] for donor in donors.get(new, ()))
            assert lives[old][-1] < lives[new][0] or is_handed_on
