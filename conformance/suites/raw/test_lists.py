"""Frames in several pieces. A library may have code of its own for these on a raw QP."""

from __future__ import annotations

import pytest

from conformance.calls.data import Op, Status
from conformance.harness.checks import expect_some
from conformance.harness.rig import Rig
from conformance.outcome import Unsupported
from conformance.suites.declare import APIS, BOTH, rule
from conformance.suites.raw.frames import RAW, Wire
from conformance.suites.raw.test_frames import SHORTEST
from conformance.suites.sizes import send_laps, several

# Cases on one port would take each other's frames.
pytestmark = pytest.mark.rdma_exclusive


@rule("raw.frames", claimed=True, qp=RAW, api=APIS, inlined=BOTH)
def test_pieces_across_laps(rig: Rig, inlined: bool) -> None:
    wire = Wire(rig, inline=250 * inlined, send_sge=6, send_depth=4)
    pair = wire.pair
    wire.steer()
    most = several("most", pair.gather_limit(Op.SEND))
    largest = min(pair.inline_limit, 250) if inlined else 250
    if largest < SHORTEST:
        raise Unsupported("No frame fits into the room for inline data.")

    for _ in range(2 * send_laps(pair)):
        size, count = rig.random.randint(SHORTEST, largest), rig.random.randint(2, min(most, 6))
        cuts = [0, *sorted(rig.random.sample(range(1, size), count - 1)), size]
        pair.deliver(wire.frame([end - at for at, end in zip(cuts, cuts[1:])], inline=inlined))
        pair.recycle()


@rule(
    "raw.frames",
    claimed=True,
    qp=RAW,
    api=APIS,
    excess=("entries", "inline", "inline-pieces"),
)
def test_beyond_what_was_granted(rig: Rig, excess: str) -> None:
    """Such a frame is refused and never sent, or it fails, or it arrives whole."""
    wire = Wire(rig, inline=SHORTEST + 4, send_sge=2)
    pair = wire.pair
    wire.steer()
    if excess == "entries":
        pieces = [20] * (2 * pair.initiator.info.send_sge + 4)
    else:
        size = 2 * max(pair.granted_inline, SHORTEST)
        pieces = [size] if excess == "inline" else [size // 2] * 2
    if sum(pieces) > pair.mtu:
        raise Unsupported("No frame is as long as that.")
    pair.post_receives(frame := wire.frame(pieces, inline=excess != "entries"))

    if pair.initiator.sq.try_post(frame.request).code:
        following = wire.frame([SHORTEST])._replace(receive=frame.receive, sink=frame.sink)
        pair.initiator.sq.post(following.request)
        return pair.expect_delivered(following)
    sent = pair.initiator.send_cq.wait(1, rig.timeout)
    expect_some(sent, "a request that was accepted to complete", "it never did", "send.count")
    if sent[0].status == Status.SUCCESS:
        pair.expect_received(frame)
