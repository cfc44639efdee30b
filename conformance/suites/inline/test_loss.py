"""Inline data that is sent again after a loss."""

from __future__ import annotations

from conformance.calls.data import MOST, Op
from conformance.harness.rig import Rig
from conformance.suites.declare import APIS, rule
from conformance.suites.lossy import DUPLICATES, GAPS, require_loss, rounds_until_counted


@rule("inline.reusable-on-return", op=(Op.SEND, Op.WRITE), api=APIS)
def test_sent_again_after_loss(rig: Rig, op: Op) -> None:
    require_loss(rig)
    pair = rig.connect(inline=MOST)
    for _ in rounds_until_counted(pair, DUPLICATES + GAPS):
        sizes = [rig.random.randint(1, pair.inline_limit) for _ in range(12)]
        transfers = [pair.prepare(op, size, inline=True) for size in sizes]
        pair.post(*transfers)
        pair.initiator.memory.invert([piece for each in transfers for piece in each.source])
        pair.expect_delivered(*transfers)
