"""Rows, patterns and the checks that every case relies on."""

import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conformance.calls import patterns
from conformance.calls.data import Completion, Contents, Op, Status
from conformance.harness.checks import expect_completions, expect_contents
from conformance.outcome import Violation
from conformance.suites import rows

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def pairs_of(chosen):
    return {pair for row in chosen for pair in itertools.combinations(row.items(), 2)}


@seeded
@given(st.lists(st.integers(1, 4), min_size=1, max_size=3))
def test_rows_cover_every_pair_also_among_portable_rows(sizes):
    dimensions = {"qp": ("rc", "uc", "ud"), "op": (Op.SEND, Op.WRITE_IMM, Op.READ)}
    dimensions.update({f"d{n}": tuple(range(size)) for n, size in enumerate(sizes)})
    product = (dict(zip(dimensions, v)) for v in itertools.product(*dimensions.values()))
    possible = [row for row in product if rows.exists(row)]

    chosen = rows.standard_rows(dimensions, bool)
    quick = rows.quick_rows(chosen)

    assert pairs_of(chosen) == pairs_of(possible)
    assert pairs_of(filter(rows.is_portable, chosen)) == pairs_of(
        filter(rows.is_portable, possible)
    )
    assert {i for row in quick for i in row.items()} == {i for row in chosen for i in row.items()}
    assert any(map(rows.is_portable, quick))


@seeded
@given(st.lists(st.integers(2, 4), min_size=2, max_size=4), st.data())
def test_a_new_value_of_a_dimension_removes_no_released_row(sizes, data):
    dimensions = {f"d{n}": tuple(range(size)) for n, size in enumerate(sizes)}
    released = {rows.row_id(row) for row in rows.standard_rows(dimensions, bool)}
    grown = data.draw(st.sampled_from(list(dimensions)))
    dimensions[grown] = ("new", *dimensions[grown])

    chosen = rows.standard_rows(dimensions, bool, released)

    assert released < {rows.row_id(row) for row in chosen}
    assert pairs_of(chosen) == pairs_of(rows.standard_rows(dimensions, bool))


def test_rows_leave_out_what_verbs_does_not_have():
    chosen = rows.standard_rows({"qp": ("uc", "ud"), "op": (Op.WRITE, Op.READ)}, bool)
    assert [rows.row_id(row) for row in chosen] == ["qp=uc,op=write"]


@seeded
@given(st.integers(), st.integers(0, 5000), st.integers(1, 40))
def test_uneven_pieces_are_positive_and_add_up(seed, length, pieces):
    parts = patterns.uneven(random.Random(seed), length, pieces)
    assert (sum(parts), len(parts)) == (length, min(pieces, length))
    assert all(parts)


@seeded
@given(st.integers())
def test_no_byte_of_a_pattern_looks_untouched(seed):
    assert not {0, patterns.BLANK, patterns.GUARD} & set(patterns.pattern(seed, 999))


@seeded
@given(st.binary(min_size=1, max_size=200), st.data())
def test_any_changed_byte_is_named(message, data):
    at = data.draw(st.integers(0, len(message) - 1))
    seen = message[:at] + patterns.inverted(message[at : at + 1]) + message[at + 1 :]
    with pytest.raises(Violation) as raised:
        expect_contents("it", message, Contents(seen, None))
    assert raised.value.evidence["first_difference"] == at


@pytest.mark.parametrize("seen", [Contents(b"ab", None), Contents(b"abc", "a guard changed")])
def test_short_contents_and_damaged_guards_fail(seen):
    expect_contents("it", b"abc", Contents(b"..abc..", None), skip=2)
    with pytest.raises(Violation):
        expect_contents("it", b"abc", seen)


@pytest.mark.parametrize(
    ("seen", "complaint"),
    [
        ([Completion(1, 0, 7)], "1 came"),
        ([Completion(2, 0, 7), Completion(1, 0, 7)], "wr_id"),
        ([Completion(1, 0, 7), Completion(2, 0, 8)], "qp_num"),
        ([Completion(1, Status.WR_FLUSH_ERR, 7)], "WR_FLUSH_ERR"),
        ([Completion(1, 0, 7), Completion(2, 0, 7), Completion(2, 0, 7)], "3 came"),
    ],
)
def test_wrong_completions_fail(seen, complaint):
    with pytest.raises(Violation, match=complaint):
        expect_completions("send", seen, [1, 2], 7)
