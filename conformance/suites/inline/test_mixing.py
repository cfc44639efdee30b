"""Being inline is a property of one request."""

from __future__ import annotations

from conformance.calls.data import FETCHES, OUTBOUND, Op
from conformance.harness.holds import held
from conformance.harness.pair import Transfer, reads_last
from conformance.harness.rig import Rig
from conformance.suites.declare import APIS, QPS, rule
from conformance.suites.sizes import send_laps


@rule("inline.per-request", qp=QPS, op=OUTBOUND, api=APIS, order=("ioo", "oio", "ooi", "iioiooi"))
def test_mixed_list(rig: Rig, op: Op, order: str) -> None:
    """In `order`, i is an inline request and o an ordinary one."""
    pair = rig.connect(inline=96, hold="later")
    small, large = min(pair.inline_limit, 45), min(pair.inline_limit + 70, pair.largest)
    transfers = [
        pair.prepare(op, small, inline=True, registered=False)
        if kind == "i"
        else pair.prepare(op, large if position % 2 else small)
        for position, kind in enumerate(order)
    ]

    with held(pair):
        pair.post(*transfers)
        inline = [each for each, kind in zip(transfers, order) if kind == "i"]
        pair.initiator.memory.invert([piece for each in inline for piece in each.source])

    pair.expect_delivered(*transfers)


@rule("inline.per-request", qp=QPS, op=(*OUTBOUND, *FETCHES), api=APIS)
def test_slot_changes_kind_between_laps(rig: Rig, op: Op) -> None:
    pair = rig.connect(inline=96, send_depth=4, send_sge=2)
    pieces = min(pair.gather_limit(op), 2) if pair.spec.api == "post" else 1

    def batch() -> list[Transfer]:
        # At random, because the ring's real size is not known and a fixed period could divide it.
        made = [
            pair.prepare(Op.SEND, rig.random.randint(1, pair.inline_limit), inline=True)
            if rig.random.random() < 0.5
            else pair.prepare(op, rig.random.randint(1, 200), gather=rig.random.randint(1, pieces))
            for _ in range(3)
        ]
        return reads_last(made)

    pair.stream(batch() for _ in range(send_laps(pair) // 3 + 5))
