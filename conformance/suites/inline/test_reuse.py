"""An inline buffer belongs to the application again as soon as the call returns."""

from __future__ import annotations

from conformance.calls.data import (
    MOST,
    OUTBOUND,
    RECEIVED,
    SEND_FENCE,
    SEND_SIGNALED,
    SEND_SOLICITED,
    Buffer,
    Op,
)
from conformance.calls.patterns import blank
from conformance.harness import probes
from conformance.harness.holds import held
from conformance.harness.pair import Pair, Transfer
from conformance.harness.rig import Rig
from conformance.outcome import Missed
from conformance.suites.declare import APIS, BOTH, QPS, rule
from conformance.suites.sizes import entries, inline_sizes, several

CHANGES = ("first", "last", "all", "unmap")


def spoil(pair: Pair, source: tuple[Buffer, ...], change: str) -> None:
    if change == "unmap":
        pair.initiator.memory.unmap(source)
    else:
        first, last = source[0].part(0, 1), source[-1].part(source[-1].length - 1, 1)
        pair.initiator.memory.invert({"first": [first], "last": [last], "all": source}[change])


@rule(
    "inline.reusable-on-return",
    qp=QPS,
    op=OUTBOUND,
    api=APIS,
    change=CHANGES,
    sent=("later", "again"),
    size=("byte", "half", "limit"),
    where=lambda row: row["sent"] == "later" or row["qp"] == "rc",
)
def test_changed_buffer(rig: Rig, op: Op, change: str, sent: str, size: str) -> None:
    pair = rig.connect(inline=MOST, hold=sent)
    length = {"byte": 1, "half": pair.inline_limit // 2 + 1, "limit": pair.inline_limit}[size]
    transfer = pair.prepare(op, length, inline=True, registered=change != "unmap")

    with held(pair):
        pair.post(transfer)
        spoil(pair, transfer.source, change)

    pair.expect_delivered(transfer)


@rule("inline.reusable-on-return", qp=("uc", "ud"))
def test_changed_while_drained(rig: Rig) -> None:
    pair = rig.connect(inline=MOST, hold="drained")
    transfer = pair.prepare(Op.SEND, pair.inline_limit, inline=True)

    with held(pair):
        pair.post(transfer)
        pair.initiator.memory.invert(transfer.source)

    pair.expect_delivered(transfer)


@rule("inline.reusable-on-return", qp=QPS, op=OUTBOUND, api=APIS, signalled=BOTH)
def test_every_request_of_a_list(rig: Rig, op: Op, signalled: bool) -> None:
    pair = rig.connect(inline=MOST, hold="later", send_depth=40, recv_depth=40)
    flags = SEND_SIGNALED * signalled
    transfers = [pair.prepare(op, size, inline=True, flags=flags) for size in inline_sizes(pair)]

    with held(pair):
        pair.post(*transfers)
        pair.initiator.memory.invert([piece for each in transfers for piece in each.source])

    pair.expect_delivered(*transfers)


@rule(
    "inline.reusable-on-return",
    qp=QPS,
    op=OUTBOUND,
    pieces=("two", "three", "most"),
    change=("last", "all"),
)
def test_every_piece(rig: Rig, op: Op, pieces: str, change: str) -> None:
    pair = rig.connect(inline=256, send_sge=MOST, hold="later")
    count = several(pieces, pair.gather_limit(op))
    transfer = pair.prepare(op, pair.inline_limit, gather=count, inline=True)

    with held(pair):
        pair.post(transfer)
        spoil(pair, transfer.source, change)

    pair.expect_delivered(transfer)


@rule("inline.reusable-on-return", qp=QPS, op=(Op.SEND, Op.WRITE), api=APIS)
def test_one_buffer_serves_every_slot_of_the_ring(rig: Rig, op: Op) -> None:
    pair = rig.connect(inline=64, hold="later", send_depth=12, recv_depth=12)
    size = min(pair.inline_limit, 61)
    # The hold's own requests shift each round to other slots.
    for _ in rig.rounds(3, 8):
        reused = pair.initiator.memory.pieces([size])
        transfers = [pair.prepare(op, size, inline=True).but(gather=reused) for _ in range(11)]
        with held(pair):
            pair.post_receives(*transfers)
            for transfer in transfers:
                pair.initiator.memory.write(reused, transfer.message)
                pair.initiator.sq.post(transfer.request)
            pair.initiator.memory.invert(reused)
        pair.expect_delivered(*transfers)
        pair.recycle()


@rule(
    "inline.copied-by-setter",
    qp=QPS,
    op=OUTBOUND,
    api=("wr",),
    change=CHANGES,
    pieces=("one", "two"),
    flagged=BOTH,
    # An unreliable WRITE that carries nothing cannot be told from a lost one.
    where=lambda row: (row["qp"], row["op"]) != ("uc", Op.WRITE) or row["pieces"] == "one",
)
def test_changed_before_complete(rig: Rig, op: Op, change: str, pieces: str, flagged: bool) -> None:
    pair = rig.connect(inline=MOST, send_sge=2)
    count, registered = entries(pieces, 2), change != "unmap"
    transfers = [
        pair.prepare(op, size, gather=count, inline=True, registered=registered)
        for size in (pair.inline_limit, min(pair.inline_limit, 9))
    ]
    pair.post_receives(*transfers)

    pair.initiator.sq.start()
    for transfer in transfers:
        pair.initiator.sq.add(transfer.request._replace(bare_setter=not flagged))
        spoil(pair, transfer.source, change)
    pair.initiator.sq.commit()

    rig.control("The buffer was changed before ibv_wr_complete was called.")
    pair.expect_delivered(*transfers)


@rule("inline.plain-buffer-read-time", qp=QPS, op=(Op.SEND, Op.WRITE))
def test_ordinary_buffer_changed_at_once(rig: Rig, op: Op) -> None:
    pair = rig.connect()
    late = seen = 0
    for _ in rig.rounds(20, 100):
        transfer = pair.prepare(op)
        pair.post(transfer)
        pair.initiator.memory.invert(transfer.source)
        pair.expect_sent(transfer)
        if op is Op.WRITE:
            pair.settle()
        elif not pair.target.recv_cq.wait(1, pair.arrival_time):
            break  # lost, and its receive would be in the way of the next
        arrived = pair.target.memory.read(transfer.sink).data[pair.header :]
        if arrived != blank(len(arrived)):  # or else a WRITE was lost
            seen, late = seen + 1, late + (arrived != transfer.message)
    if not seen:
        raise Missed("No message arrived.")
    answer = "sometimes read after the post returned" if late else "never seen to be read late"
    rig.observe(answer, trials=seen, read_late=late)


@rule("inline.reusable-on-return", op=(Op.SEND, Op.WRITE), api=APIS, quick={"op": Op.SEND})
def test_every_size_with_any_flags(rig: Rig, op: Op) -> None:
    pair = rig.connect(inline=MOST, hold="later", send_depth=34, recv_depth=34)
    sizes = range(1, pair.inline_limit + 1, rig.count(16, 1))
    flags = (0, SEND_SIGNALED, SEND_FENCE, SEND_SOLICITED * (op is Op.SEND))
    for start in range(0, len(sizes), 32):
        transfers = [
            pair.prepare(op, size, inline=True, flags=rig.random.choice(flags))
            for size in sizes[start : start + 32]
        ]
        with held(pair):
            pair.post(*transfers)
            pair.initiator.memory.invert([piece for each in transfers for piece in each.source])
        pair.expect_delivered(*transfers)
        pair.recycle()


def sent_again_alone(pair: Pair, transfer: Transfer, change: str) -> None:
    """The request is the only one in the queue, and is refused until its receive is posted."""
    pair.initiator.sq.post(transfer.request)
    spoil(pair, transfer.source, change)
    if pair.initiator.send_cq.wait(1, pair.rig.settle_time):
        raise Missed("The send completed without a receive.")
    pair.post_receives(transfer)


def ordinary_buffer_is_read_again(rig: Rig) -> bool:
    pair = rig.connect()
    sent_again_alone(pair, transfer := pair.prepare(), "all")
    _, (seen,) = pair.target.recv_cq.wait_and_read(1, rig.timeout, [transfer.sink])
    return seen.data != transfer.message


@rule("inline.reusable-on-return", op=RECEIVED, api=APIS, change=("all", "unmap"))
def test_alone_in_the_queue(rig: Rig, op: Op, change: str) -> None:
    probes.require_waiting_for_a_receive(rig)
    pair = rig.connect(inline=MOST)
    fired = rig.once("ordinary buffer is read again", ordinary_buffer_is_read_again)
    changed = ", and an ordinary buffer arrived changed" * fired
    rig.control(f"The request was still waiting for its receive{changed}.")
    for size in min(8, pair.inline_limit), pair.inline_limit:
        transfer = pair.prepare(op, size, inline=True, registered=change != "unmap")
        sent_again_alone(pair, transfer, change)
        pair.expect_delivered(transfer)
