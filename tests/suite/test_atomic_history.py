"""The checker accepts every serial history, and no history that has been tampered with."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conformance.outcome import Violation
from conformance.race.atomic_history import Step, add, check, check_adds, overlaps, swap

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
turns = st.lists(
    st.tuples(st.integers(0, 3), st.sampled_from(["add", "hit", "miss"]), st.integers(1, 1 << 40)),
    min_size=1,
    max_size=40,
)
START = (1 << 64) - (1 << 41)  # so that the word wraps


def serial(schedule):
    histories, word = [[], [], [], []], START
    for qp, kind, step in schedule:
        target = (word + step) % (1 << 64)
        done = add(step, word) if kind == "add" else swap(word ^ (kind == "miss"), target, word)
        histories[qp].append(done)
        word = done.new
    return histories, word


@seeded
@given(turns)
def test_serial_histories_pass_and_count_their_handovers(schedule):
    owners = [qp for qp, kind, _ in schedule if kind != "miss"]
    histories, final = serial(schedule)
    assert check(START, histories, final) == sum(a != b for a, b in zip(owners, owners[1:]))


@seeded
@given(turns, st.data())
def test_a_lost_update_is_caught(schedule, data):
    histories, final = serial([*schedule, (0, "add", 1)])
    old, _ = data.draw(st.sampled_from([s for h in histories for s in h if s.old != s.new]))
    with pytest.raises(Violation, match="but two did"):
        check(START, [*histories, [add(1 << 50, old)]], final)


@seeded
@given(turns, st.integers(0, 63))
def test_a_wrong_final_value_is_caught(schedule, bit):
    histories, final = serial(schedule)
    with pytest.raises(Violation, match="to end as"):
        check(START, histories, final ^ 1 << bit)


@seeded
@given(turns)
def test_an_invented_reply_is_caught(schedule):
    histories, final = serial(schedule)
    histories[1].append(Step(1 << 60, 1 << 60))
    with pytest.raises(Violation, match="other atomics explain"):
        check(START, histories, final)


def test_one_qps_atomics_keep_their_order():
    assert check_adds(0, [[(1, 0), (1, 1)]], 2) == 0
    with pytest.raises(Violation, match="the earlier"):
        check_adds(0, [[(1, 1), (1, 0)]], 2)


@seeded
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 5)), min_size=2, max_size=12))
def test_lists_that_take_turns_do_not_overlap(schedule):
    histories, lists, word = [[], [], [], []], [[], [], [], []], 0
    for qp, length in schedule:
        lists[qp].append(range(len(histories[qp]), len(histories[qp]) + length))
        histories[qp] += [add(1, word + step) for step in range(length)]
        word += length
    assert overlaps(histories, lists) == 0


def test_an_atomic_in_the_midst_of_a_list_overlaps_even_if_it_loses():
    leader = [add(1, 0), add(1, 2), add(1, 3)]
    rival = [add(1, 1), swap(9, 10, 2), swap(9, 10, 4)]
    assert overlaps([leader, rival], [[range(3)], []]) == 2
