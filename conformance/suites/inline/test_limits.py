"""The granted inline size, and what lies beyond it."""

from __future__ import annotations

import pytest

from conformance.calls.conditions import Compare
from conformance.calls.data import (
    FETCHES,
    MOST,
    OUTBOUND,
    SEND_INLINE,
    SEND_SIGNALED,
    Op,
    Status,
)
from conformance.harness.checks import (
    expect_guards,
    expect_some,
    expect_that,
)
from conformance.harness.holds import held
from conformance.harness.pair import Pair, Transfer
from conformance.harness.rig import Rig
from conformance.outcome import Unsupported
from conformance.suites.declare import APIS, QPS, rule
from conformance.suites.sizes import around, entries, inline_sizes

REQUESTED = (1, 15, 17, 29, 45, 61, 65, 96, 129, 221, 257, 400)


@rule("inline.granted-size", qp=QPS, api=APIS, gather=("one", "three", "most"))
def test_at_least_what_was_asked(rig: Rig, gather: str) -> None:
    for size in REQUESTED[:: rig.count(4, 1 if rig.row["qp"] == "rc" else 2)]:
        pair = rig.connect(inline=size, send_sge=entries(gather, MOST))
        info = pair.initiator.info
        expect_that(
            rig.session.known[info.qp],
            Compare("cap.max_inline_data", ">=", info.inline_asked),
            f"at least the {info.inline_asked} inline bytes asked for",
            f"{info.inline} were granted",
            "inline.granted",
        )
        pair.deliver(*(pair.prepare(Op.SEND, pair.granted_inline, inline=True) for _ in range(2)))
        rig.discard(pair)


@rule("inline.granted-size", qp=QPS, op=OUTBOUND, api=APIS)
def test_every_size_up_to_the_limit(rig: Rig, op: Op) -> None:
    pair = rig.connect(inline=MOST)
    exhaustive = rig.count(0, 1) and op in (Op.SEND, Op.WRITE) and pair.reliable
    step = 1 if exhaustive else rig.count(37, 13)
    sizes = sorted(
        {
            *range(1, min(pair.granted_inline, 1100), step),
            *around([pair.granted_inline], pair.granted_inline),
            *inline_sizes(pair),
        }
    )
    pair.stream(
        [pair.prepare(op, size, inline=True) for size in sizes[start : start + 15]]
        for start in range(0, len(sizes), 15)
    )


@rule("inline.granted-size", qp=QPS, api=APIS, inline=(0, 50, 200))
def test_limit_that_a_query_reports(rig: Rig) -> None:
    pair = rig.connect()
    _, *caps = pair.initiator.state.query(with_cap=True)
    reported = {min(cap.max_inline_data, pair.largest) for cap in caps} - {0}
    if not reported:
        raise Unsupported("The query reports no room for inline data.", "inline")
    pair.stream([pair.prepare(Op.SEND, limit, inline=True)] for limit in reported)


@rule("inline.granted-size", qp=QPS, op=OUTBOUND, api=APIS, inline=(40, MOST))
def test_full_requests_side_by_side(rig: Rig, op: Op) -> None:
    pair = rig.connect(hold="later", send_depth=7, recv_depth=8)
    for _ in rig.rounds(2, 4):
        transfers = [pair.prepare(op, pair.granted_inline, inline=True) for _ in range(7)]
        with held(pair):
            pair.post(*transfers)
        pair.expect_delivered(*transfers)


def over_limit(pair: Pair, op: Op, excess: str, pieces: int = 1) -> Transfer:
    size = {"byte": pair.granted_inline + 1, "double": 2 * pair.granted_inline}[excess]
    if size > pair.largest:
        raise Unsupported("No message of this transport is longer than the inline limit.")
    lengths = [size] if pieces == 1 else [size // 2, size - size // 2]
    return pair.prepare(op, gather=lengths, inline=True)


def fate_of(pair: Pair, transfer: Transfer) -> str:
    pair.post_receives(transfer)
    if pair.initiator.sq.try_post(transfer.request).code:
        return "refused"
    seen = pair.initiator.send_cq.wait(1, pair.rig.short_timeout)
    if not seen:
        return "accepted, and never completed"
    return "an error completion" if seen[0].status != Status.SUCCESS else "carried out"


@rule("inline.over-limit", qp=QPS, api=APIS, excess=("byte", "double"))
def test_what_happens(rig: Rig, excess: str) -> None:
    pair = rig.connect(inline=64)
    rig.observe(fate_of(pair, over_limit(pair, Op.SEND, excess)))


@rule(
    "inline.gather",
    qp=QPS,
    op=OUTBOUND,
    api=APIS,
    excess=("byte", "double"),
    pieces=(1, 2),
    where=lambda row: row["api"] == "post" or row["pieces"] == 1,
)
def test_over_the_limit_is_whole_or_fails(rig: Rig, op: Op, excess: str, pieces: int) -> None:
    pair = rig.connect(inline=64, send_sge=2)
    expect_whole_or_failed(pair, over_limit(pair, op, excess, pieces))


def expect_whole_or_failed(pair: Pair, transfer: Transfer) -> None:
    rig = pair.rig
    pair.post_receives(transfer)
    if pair.initiator.sq.try_post(transfer.request).code:
        pair.expect_idle()
        return pair.expect_untouched("the sink of a request that was refused", transfer.sink)

    sent = pair.initiator.send_cq.wait(1, rig.timeout)
    expect_some(sent, "a request that was accepted to complete", "it never did", "send.count")
    if sent[0].status == Status.SUCCESS:
        pair.expect_received(transfer)
        pair.settle()
        return pair.expect_placed(*[transfer] * (transfer.op is Op.WRITE))

    seen, (sink,) = pair.target.recv_cq.wait_and_read(1, rig.settle_time, [transfer.sink])
    expect_guards("the sink of a request that failed", sink)
    if seen and seen[0].status == Status.SUCCESS:
        pair.expect_arrival(transfer, seen[0], sink)


@rule("inline.other-opcodes", op=FETCHES)
@pytest.mark.rdma_disruptive  # the flag is undefined there, and drivers take the data for a list
def test_flag_on_a_fetch(rig: Rig, op: Op) -> None:
    pair = rig.connect(inline=64)
    transfer = pair.prepare(op, 8, flags=SEND_SIGNALED | SEND_INLINE)
    fate = fate_of(pair, transfer)
    if fate == "carried out" and pair.initiator.memory.read(transfer.sink).data != transfer.message:
        fate = "reported as a success, without the data"
    rig.observe(fate)
