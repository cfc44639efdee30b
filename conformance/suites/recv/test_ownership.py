"""A receive buffer is the device's until its completion, and the application's from then on."""

from __future__ import annotations

from conformance.calls.data import IMMEDIATES, RECEIVED, SENDS, Op, Receive, State
from conformance.harness.checks import (
    expect_contents,
)
from conformance.harness.pair import Pair, Transfer
from conformance.harness.rig import Rig
from conformance.outcome import Inconclusive, Missed
from conformance.suites.declare import BOTH, CQS, QPS, RQS, rule
from conformance.suites.inbox import observe_shared_buffer
from conformance.suites.sizes import edge_sizes, laps, sized


@rule("recv.data-before-completion", qp=QPS, op=RECEIVED, rq=RQS, cq=CQS, relaxed=BOTH)
def test_whole_when_polled(rig: Rig, op: Op) -> None:
    pair = rig.connect(recv_sge=2)

    def receiver_first(transfer: Transfer) -> None:
        pair.post(transfer)
        pair.expect_received(transfer)
        pair.expect_sent(transfer)

    pair.stream(
        ([pair.prepare(op, size, scatter=1 + size % 2)] for size in edge_sizes(pair)),
        receiver_first,
    )


@rule("recv.data-before-completion", qp=QPS, op=IMMEDIATES, api=("post", "wr"), cq=CQS)
def test_immediate_values(rig: Rig, op: Op) -> None:
    pair = rig.connect(inline=16)
    values = (0, 1, 0x01020304, 0x80000000, 0xFFFFFFFF, 0x0000FFFF)
    shapes = [(0, False), (sized(pair, "packets"), False), (9, bool(pair.initiator.info.inline))]
    pair.stream(
        [pair.prepare(op, size, inline=inline).but(immediate=value)]
        for value in values
        for size, inline in shapes
    )


@rule("recv.data-before-completion", qp=QPS, cq=CQS, rq=RQS)
def test_no_field_is_left_from_an_earlier_lap(rig: Rig, qp: str) -> None:
    pair = rig.connect(recv_depth=3, send_depth=3)
    ops = [Op.SEND] if not rig.is_ib else SENDS if qp == "ud" else RECEIVED
    pair.stream(
        [pair.prepare(rig.random.choice(ops), rig.random.choice((0, 1, 70, 255, 256, 300)))]
        for _ in range(laps(pair, pair.target.recv_cq.size()))
    )


@rule(
    "recv.released-at-completion",
    qp=QPS,
    op=RECEIVED,
    rq=RQS,
    size=("small", "packets"),
    then=("idle", "traffic", "error", "destroy"),
)
def test_untouched_after_completion(rig: Rig, op: Op, size: str, then: str) -> None:
    pair = rig.connect(recv_depth=3, recv_sge=2, events=True)
    watched = []
    for _ in rig.rounds(4):
        transfer = pair.prepare(op, sized(pair, size), scatter=2)
        scatter = transfer.receive.scatter if transfer.receive else ()
        buffers = tuple(dict.fromkeys((*scatter, *transfer.sink)))
        ours = rig.pattern(sum(buffer.length for buffer in buffers))
        pair.post(transfer)
        if not pair.target.recv_cq.wait_and_write(pair.arrival_time, buffers, ours):
            raise Missed("The message did not arrive.")
        pair.expect_sent(transfer)
        watched.append((buffers, ours))

    carry_on(pair, then)

    for buffers, ours in watched:
        expect_contents("a completed receive's buffer", ours, pair.target.memory.read(buffers))


def carry_on(pair: Pair, then: str) -> None:
    if then == "traffic":  # round the ring, through the same slots, and one message too many
        for _ in range(2 * pair.target.info.recv_depth + 3):
            transfer = pair.prepare(Op.SEND, 40)
            pair.post(transfer)
            pair.expect_sent(transfer)
            pair.target.recv_cq.wait(1, pair.arrival_time)
        pair.initiator.sq.post(pair.prepare(Op.SEND, 20).request)
    elif then == "error":
        pair.target.state.move_to(State.ERR)
    elif then == "destroy":
        pair.target.destroy_qp()
    pair.target.recv_cq.arm()
    pair.target.recv_cq.wait(1, 2 * pair.rig.settle_time)
    pair.target.recv_cq.poll()


@rule("recv.released-at-completion", qp=QPS, cq=CQS)
def test_untouched_after_a_flush(rig: Rig) -> None:
    pair = rig.connect()
    transfer = pair.prepare()
    pair.post_receives(transfer)
    pair.target.state.move_to(State.ERR)
    ours = rig.pattern(pair.header + len(transfer.message))
    if not pair.target.recv_cq.wait_and_write(rig.short_timeout, transfer.sink, ours):
        raise Missed("The receive was not flushed.")

    if pair.initiator.sq.try_post(transfer.request).code and not rig.is_iwarp:
        raise Inconclusive("The message that was to tempt the device was refused.")
    rig.sleep(3 * rig.settle_time)

    expect_contents("a flushed receive's buffer", ours, pair.target.memory.read(transfer.sink))


@rule("recv.buffer-posted-twice", qp=("rc", "ud"), size=(16, 200))
def test_one_buffer_under_a_burst(rig: Rig, size: int) -> None:
    pair = rig.connect()
    buffer = pair.receive(pair.header + size).scatter
    transfers = [pair.prepare(Op.SEND, size)._replace(receive=None) for _ in range(8)]
    pair.target.rq.post(*(Receive(rig.new_id(), buffer) for _ in transfers))
    pair.post(*transfers)
    pair.expect_sent(*transfers)
    observe_shared_buffer(pair, buffer, [transfer.message for transfer in transfers])


@rule("recv.released-at-completion", rq=RQS, cq=("classic", "batch"), quick={"cq": "batch"})
def test_untouched_in_a_long_run(rig: Rig) -> None:
    """Each buffer is reused while the later ones of its burst are still arriving."""
    pair = rig.connect()
    watched = []
    for _ in range(rig.count(10, 32)):
        size = rig.random.choice((1, 24, 100, 1500))
        transfers = [pair.prepare(Op.SEND, size) for _ in range(12)]
        sinks = {each.receive.wr_id: each.sink for each in transfers if each.receive}
        pair.post(*transfers)
        while sinks and (seen := pair.target.recv_cq.wait(1, rig.timeout)):
            sink, ours = sinks.pop(seen[0].wr_id, ()), rig.pattern(size)
            pair.target.memory.write(sink, ours)
            watched += [(sink, ours)] if sink else []
        if sinks:
            raise Inconclusive("Not every receive completed: see recv.in-order-once.")
        pair.expect_sent(*transfers)
    rig.sleep(rig.async_settle_time)
    for sink, ours in watched:
        expect_contents("a completed receive's buffer", ours, pair.target.memory.read(sink))
