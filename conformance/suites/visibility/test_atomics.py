"""What an atomic does to its word, alone and in contention."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from conformance.calls.data import (
    ATOMICS,
    FLUSH_GLOBAL,
    LOCAL_WRITE,
    MOST,
    RELAXED_ORDERING,
    REMOTE_WRITE,
    Op,
    Request,
)
from conformance.harness import probes
from conformance.harness.checks import (
    expect_contents,
)
from conformance.harness.pair import Transfer
from conformance.harness.rig import Rig
from conformance.outcome import Missed
from conformance.race import atomic_history
from conformance.suites.declare import APIS, BOTH, CQS, rule
from conformance.suites.visibility.contention import SHORT_LIST, Contender, read_word

ONES, HIGH, LOW = (1 << 64) - 1, 0xFFFFFFFF << 32, 0xFFFFFFFF
BYTES, MIXED = 0x0102030405060708, 0xF1E2D3C4B5A69788
SUMS = (
    *((0, 0), (BYTES, 0), (0, 1), (0, BYTES), (BYTES, MIXED), (5, ONES)),
    *((0xFF, 1), (0xFFFF, 1), (LOW, 1), (LOW, LOW), (1 << 31, 1 << 31), (0, 1 << 31)),
    *((0, 1 << 32), (1, HIGH), (ONES >> 1, 1), (ONES, 1), (ONES, ONES), (0xFF << 56, 1 << 56)),
)
# The word, and what it is compared with.
MATCHES = tuple((value, value) for value in (0, 1, LOW, HIGH, ONES, BYTES, MIXED))
NEAR_MISSES = (
    *((MIXED, MIXED ^ 1 << bit) for bit in (0, 7, 15, 31, 32, 47, 56, 63)),
    *((MIXED, MIXED & LOW), (MIXED, MIXED & HIGH), (BYTES, 0x0807060504030201), (LOW, HIGH)),
    *((0, ONES), (1 << 31, HIGH | 1 << 31), (BYTES, 0)),
)


def in_batches(transfers: Sequence[Transfer], size: int) -> list[Sequence[Transfer]]:
    return [transfers[start : start + size] for start in range(0, len(transfers), size)]


@rule(
    "visibility.atomic-arithmetic", op=(Op.ADD,), api=APIS, cq=CQS, signal_all=BOTH, listed=(1, 6)
)
def test_add(rig: Rig, listed: int) -> None:
    pair = rig.connect()
    randoms = [(rig.random.getrandbits(64), rig.random.getrandbits(64)) for _ in range(6)]
    adds = [pair.prepare_atomic(Op.ADD, word, operand) for word, operand in (*SUMS, *randoms)]
    for batch in in_batches(adds, listed):
        pair.deliver(*batch)


@rule("visibility.atomic-arithmetic", op=(Op.SWAP,), api=APIS, cq=CQS, matching=BOTH, listed=(1, 6))
def test_compare_and_swap(rig: Rig, matching: bool, listed: int) -> None:
    pair = rig.connect()
    swaps = [
        pair.prepare_atomic(Op.SWAP, word, compare, swap)
        for word, compare in (MATCHES if matching else NEAR_MISSES)
        for swap in (rig.random.getrandbits(64), ONES * (word == 0))
    ]
    for batch in in_batches(swaps, listed):
        pair.deliver(*batch)


@rule("visibility.atomic-arithmetic", op=ATOMICS, api=APIS, reads=(1, MOST))
def test_chain_on_one_word(rig: Rig, op: Op) -> None:
    """More of them than may be outstanding, each depending on the one before."""
    pair = rig.connect(send_depth=40)
    order, value = probes.atomic_order(rig), LOW - 20
    word = pair.target.memory.buffer(value.to_bytes(8, order.word))
    for _ in range(rig.count(2, 8)):
        chain = []
        for _ in range(39):
            step = rig.random.choice((1, 3, 1 << 32, rig.random.getrandbits(64)))
            after = (value + step) & ONES
            atomic = pair.prepare_atomic(op, value, step if op is Op.ADD else value, after)
            chain.append(atomic.but(remote=word)._replace(word_after=b""))
            value = after
        pair.deliver(*chain)
    expect_contents("the word", value.to_bytes(8, order.word), pair.target.memory.read([word]))


@rule("visibility.atomic-arithmetic", op=ATOMICS, api=APIS)
def test_words_at_page_edges_spare_their_neighbours(rig: Rig, op: Op) -> None:
    pair = rig.connect()
    order = probes.atomic_order(rig)
    expected = bytearray(rig.pattern(2 * 4096 + 64))
    area = pair.target.memory.buffer(bytes(expected))
    edge = -area.address % 4096 + 4096 * (area.address % 4096 == 0)
    for offset in 0, edge - 8, edge, edge + 8, edge + 4096 - 8, area.length - 8:
        value = int.from_bytes(expected[offset : offset + 8], order.word)
        atomic = pair.prepare_atomic(op, value, ONES - 2 if op is Op.ADD else value, MIXED)
        pair.deliver(atomic.but(remote=area.part(offset, 8)))
        expected[offset : offset + 8] = atomic.word_after
        expect_contents(
            "the words around an atomic", bytes(expected), pair.target.memory.read([area])
        )


@rule("visibility.atomic-byte-order")
def test_word_and_reply(rig: Rig) -> None:
    order = probes.atomic_order(rig)
    pair = rig.connect()
    pair.deliver(pair.prepare_atomic(Op.ADD, BYTES, MIXED))
    rig.observe(f"the word is {order.word}-endian and the reply {order.reply}-endian")


@rule(
    "visibility.atomic-across-qps",
    kind=("add", "swap", "both"),
    api=APIS,
    contenders=("two-qps", "six-qps", "processes"),
    where=lambda row: row["api"] == "post" or row["contenders"] == "two-qps",
    quick={"api": "post"},
)
def test_one_serial_history(rig: Rig, kind: str, contenders: str) -> None:
    # A device may finish one QP's list before the next is posted. Then the lists get longer, and
    # their atomics go one at a time.
    longest = SHORT_LIST << min(2 * rig.spoilt, 6)
    slowed: dict[str, Any] = {"reads": 1, "send_depth": longest} if rig.spoilt else {}
    order, first = probes.atomic_order(rig), rig.connect(**slowed)
    if contenders == "processes":
        origins = [rig.testbed.side(2 + index) for index in range(rig.count(1, 2))]
        pairs = [first, *(rig.connect(beside=first, origin=origin) for origin in origins)]
    else:
        pairs = [
            first,
            *(rig.connect(beside=first) for _ in range(1 if "two" in contenders else 5)),
        ]
    initial = LOW - 50
    word = first.target.memory.buffer(initial.to_bytes(8, order.word))
    each = rig.count(180, 480) // len(pairs)
    rivals = [Contender(pair, word, kind, initial, each) for pair in pairs]

    Contender.run_together(rivals, longest)

    histories = [rival.history() for rival in rivals]
    atomic_history.check(initial, histories, read_word(pairs, word))
    overlaps = atomic_history.overlaps(histories, [rival.lists for rival in rivals])
    if overlaps < SHORT_LIST:
        raise Missed("The QPs took their turns one after the other, and never contended.")
    rig.control(f"{overlaps} atomics ran in the midst of another QP's list.")


@rule("visibility.atomic-write", api=("wr",), listed=(1, 6))
def test_atomic_write_stores_its_eight_bytes(rig: Rig, listed: int) -> None:
    pair = rig.connect(newer_ops=(Op.ATOMIC_WRITE,))
    rig.record.binding = True
    writes: list[Transfer] = []
    for value in 0, 1, ONES, LOW, HIGH, BYTES, MIXED, rig.random.getrandbits(64):
        word = pair.target.memory.buffer(8, 8 * len(writes))
        request = Request(Op.ATOMIC_WRITE, rig.new_id(), remote=word, operand=value)
        writes.append(Transfer(request, value.to_bytes(8, sys.byteorder), (word,)))
    for batch in in_batches(writes, listed):
        pair.post(*batch)
        pair.expect_sent(*batch)
        pair.settle()
        pair.expect_placed(*batch)


@rule("visibility.atomic-write", api=("wr",), size=(8, 1500, 70_000), relaxed=BOTH)
def test_writes_are_visible_once_a_flush_completes(rig: Rig, size: int, relaxed: bool) -> None:
    pair = rig.connect(newer_ops=(Op.FLUSH,))
    rig.record.binding = True
    access = LOCAL_WRITE | REMOTE_WRITE | FLUSH_GLOBAL | RELAXED_ORDERING * relaxed
    region = pair.target.memory.region(size, access)
    for _ in range(rig.count(4, 10)):
        write = pair.prepare(Op.WRITE, size, flags=0).but(remote=region)._replace(sink=(region,))
        flush = Transfer(Request(Op.FLUSH, rig.new_id(), remote=region), b"", ())
        pair.post(write, flush)
        pair.expect_sent(flush)
        pair.expect_placed(write)
        pair.recycle()
