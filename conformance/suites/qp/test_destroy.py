"""Destroying a QP whose requests are running."""

from __future__ import annotations

from conformance.calls.data import FETCHES, Op
from conformance.harness.checks import expect_contents, expect_field
from conformance.harness.pair import Pair
from conformance.harness.rig import Rig
from conformance.outcome import Missed
from conformance.suites.declare import POLLING, rule

REQUESTS = 64


def destroy_midway(rig: Rig, pair: Pair, op: Op, victim: str, size: int) -> bool:
    """Returns whether the last request had still to run."""
    end = pair.initiator if victim == "initiator" else pair.target
    sinks = pair.initiator if op in FETCHES else pair.target
    bulk, last = pair.prepare(op, size), pair.prepare(op)
    pair.post(*[bulk] * (REQUESTS - 1), last)
    pair.initiator.send_cq.wait(1, rig.timeout)

    end.destroy_qp()

    midway = sinks.memory.read(last.sink).data != last.message
    sinks.memory.write(bulk.sink, after := rig.pattern(size))
    for cq in end.send_cq, end.recv_cq:
        for seen in cq.wait(REQUESTS, rig.settle_time):
            expect_field("the qp_num of a leftover", seen, "qp_num", end.info.qp_num, "left.qp_num")
    if sinks is end:
        expect_contents("a destroyed QP's buffer", after, sinks.memory.read(bulk.sink))
    return midway


@rule(
    "qp.destroy-in-flight",
    victim=("initiator", "target"),
    op=(Op.SEND, Op.WRITE, Op.READ),
    cq=POLLING,
)
def test_destroyed_while_completing(rig: Rig, victim: str, op: Op) -> None:
    """A device that outruns the destruction gets longer messages at the next attempt."""
    size, midway = 1024 << 2 * rig.spoilt, 0
    for _ in rig.rounds(2, 3):
        pair = rig.connect(send_depth=REQUESTS, recv_depth=REQUESTS)
        midway += destroy_midway(rig, pair, op, victim, size)
        survivor = pair.target if victim == "initiator" else pair.initiator
        survivor.destroy_qp()
        for cq in survivor.send_cq, survivor.recv_cq:
            cq.poll(2 * REQUESTS)
        rig.connect(beside=pair, share=("cq",)).settle()
    if not midway:
        raise Missed("Every request had run before the QP was destroyed.")
    rig.control("The last request of the list had not run when the QP was gone.")
