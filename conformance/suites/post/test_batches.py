"""A batch of ibv_wr_* runs as a whole once it is complete, or not at all."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

from conformance.calls.data import FETCHES, OUTBOUND, Op
from conformance.calls.patterns import blank
from conformance.harness.checks import (
    expect,
    expect_contents,
    expect_none,
)
from conformance.harness.holds import Backlog, held
from conformance.harness.pair import USUAL_SIZE, Pair, Transfer
from conformance.harness.rig import Rig
from conformance.outcome import Unsupported
from conformance.suites.declare import BOTH, QPS, rule
from conformance.suites.faults import unpostable
from conformance.suites.sizes import send_laps

OPS = (*OUTBOUND, *FETCHES)


def build(pair: Pair, transfers: Sequence[Transfer]) -> None:
    pair.initiator.sq.start()
    for transfer in transfers:
        pair.initiator.sq.add(transfer.request)


def expect_did_not_run(pair: Pair, transfers: Sequence[Transfer], when: str) -> None:
    for transfer in transfers:
        owner = pair.initiator if transfer.op in FETCHES else pair.target
        seen = owner.memory.read(transfer.sink)
        expect_contents(f"the sink of a request {when}", blank(len(seen.data)), seen)


@rule("post.batch", qp=QPS, op=OPS, api=("wr",), requests=(1, 3, 15))
def test_nothing_runs_before_complete(rig: Rig, op: Op, requests: int) -> None:
    pair = rig.connect()
    for _ in rig.rounds(2):
        transfers = [pair.prepare(op) for _ in range(requests)]
        pair.post_receives(*transfers)

        build(pair, transfers)
        try:
            early = pair.target.recv_cq.wait(1, 2 * rig.settle_time)
            expect_none(early, "no message before ibv_wr_complete", "one arrived", "batch.early")
            expect_did_not_run(pair, transfers, "in an open batch")
        finally:
            pair.initiator.sq.commit()

        pair.expect_delivered(*transfers)


@rule("post.batch", op=(Op.WRITE, Op.READ), api=("wr",))
def test_busy_queue_does_not_run_into_an_open_batch(rig: Rig, op: Op) -> None:
    pair = rig.connect(hold="again")
    transfers = [pair.prepare(op) for _ in range(3)]
    pair.hold.engage(pair)

    build(pair, transfers)
    try:
        pair.hold.release(pair)
        pair.hold.finish(pair)
        pair.target.recv_cq.wait(1, 2 * rig.settle_time)
        expect_did_not_run(pair, transfers, "in an open batch")
    finally:
        pair.initiator.sq.commit()

    pair.initiator.send_cq.wait(1, rig.timeout)
    pair.expect_delivered(*transfers)


@rule("post.batch", qp=QPS, op=OPS, api=("wr",), requests=(1, 3), busy=BOTH)
def test_nothing_runs_after_abort(rig: Rig, op: Op, requests: int, busy: bool) -> None:
    pair = rig.connect(hold="later" if busy else None)
    before, dropped, after = ([pair.prepare(op) for _ in range(n)] for n in (1, requests, 2))

    with held(pair) if busy else nullcontext():
        pair.post(*before)
        build(pair, dropped)
        pair.initiator.sq.abort()
    pair.expect_delivered(*before)
    pair.deliver(*after)

    pair.expect_idle()
    expect_did_not_run(pair, dropped, "that was aborted")


@rule("post.batch", qp=QPS, api=("wr",), then=("post", "wr", "empty-batch"))
def test_aborted_batches_leave_the_queue_as_it_was(rig: Rig, then: str) -> None:
    pair = rig.connect(send_depth=4)
    for _ in rig.rounds(send_laps(pair) // 2):
        build(pair, [pair.prepare() for _ in range(rig.random.randint(1, 4))])
        pair.initiator.sq.abort()
        if then == "empty-batch":
            build(pair, [])
            pair.initiator.sq.commit()
        pair.initiator.sq.use_api("post" if then == "post" else "wr")
        pair.deliver(*(pair.prepare() for _ in range(rig.random.choice((1, 4)))))
        pair.recycle()
    pair.expect_idle()


@rule(
    "post.batch",
    qp=QPS,
    api=("wr",),
    fault=("too-many-entries", "too-long-inline"),
    position=(0, 1, 2),
)
def test_nothing_runs_after_a_failed_complete(rig: Rig, fault: str, position: int) -> None:
    pair = rig.connect(inline=32)
    dropped = [pair.prepare(Op.SEND if pair.spec.qp == "ud" else Op.WRITE) for _ in range(3)]
    dropped[position] = unpostable(pair, fault)

    outcome = pair.initiator.sq.try_post(*(transfer.request for transfer in dropped))

    if not outcome.code:
        seen = pair.initiator.send_cq.wait(3, rig.short_timeout)
        words = "a batch that was accepted to complete", f"{len(seen)} of 3 did", "accepted.count"
        expect(len(seen) == 3, *words, about=[outcome, seen])
        raise Unsupported("The device accepted the batch, so there is no failure to judge.")
    pair.deliver(pair.prepare(), pair.prepare())
    pair.expect_idle()
    expect_did_not_run(pair, dropped, "in a batch that failed")


@rule("post.batch", qp=QPS, api=("wr",), busy=BOTH)
def test_batch_that_overflows_the_queue(rig: Rig, busy: bool) -> None:
    """It must not take the slots of requests that are still waiting, nor its own."""
    pair = rig.connect(send_depth=4, hold="later" if busy else None)
    laps = 1 if busy else 3  # a backlog would be sent sooner than three laps are built
    op = Op.SEND if pair.spec.qp == "ud" else Op.WRITE
    first, middle, last = pair.prepare(op), pair.prepare(op, flags=0), pair.prepare(op)
    batch = [first, *[middle] * (laps * pair.initiator.info.send_depth + 7), last]
    waiting = [pair.prepare() for _ in range(3)]
    if not busy:
        pair.deliver(*waiting)

    with held(pair) if busy else nullcontext():
        if busy:
            pair.post(*waiting)
        code = pair.initiator.sq.try_post(*(transfer.request for transfer in batch)).code

    if busy:
        pair.expect_delivered(*waiting)
    if code:
        pair.settle()
        pair.expect_idle()
        expect_did_not_run(pair, [first, middle], "in a batch that failed")
        return
    pair.expect_sent(first, last)  # the ring was larger than it said, so all of it must run
    if op is Op.WRITE:
        pair.settle()
        pair.expect_placed(first, middle, last)


@rule("post.batch", qp=QPS, api=("wr",), setter=("entry", "list", "inline"))
def test_batch_that_overflows_a_full_queue(rig: Rig, setter: str) -> None:
    """Its builder finds no slot. Its setters must not then write to the request before."""
    depth = (256 if rig.row["qp"] == "ud" else 16) << rig.spoilt
    pair = rig.connect(send_depth=depth, send_sge=2, inline=64 * (setter == "inline"))
    size = min(USUAL_SIZE, pair.inline_limit) if setter == "inline" else USUAL_SIZE
    # Equal entries, so that a setter which adds them up wrongly cannot hide this fault.
    lengths = [size // 2] * 2 if setter == "list" else [size]
    last, intruder = (pair.prepare(gather=lengths, inline=setter == "inline") for _ in range(2))
    pair.hold = Backlog(requests=pair.initiator.info.send_depth - 1)
    pair.post_receives(last, intruder)

    with held(pair):
        pair.initiator.sq.post(last.request)
        code = pair.initiator.sq.try_post(intruder.request).code

    pair.expect_delivered(last, *([] if code else [intruder]))
    pair.expect_idle()
