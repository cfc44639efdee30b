"""Inline data in several pieces, at the edges of the ring and of the limit."""

from __future__ import annotations

from conformance.calls.data import Op
from conformance.harness.rig import Rig
from conformance.suites.declare import APIS, QPS, rule
from conformance.suites.inline.test_limits import expect_whole_or_failed, over_limit
from conformance.suites.sizes import send_laps, several


@rule("inline.gather", qp=(*QPS, "xrc"), api=APIS, pieces=("three",))
def test_pieces_across_laps(rig: Rig, pieces: str) -> None:
    """Requests of any length shift each other, so the ring's end falls into each piece in turn."""
    pair = rig.connect(inline=250, send_sge=3, send_depth=4)
    count, limit = several(pieces, pair.gather_limit(Op.SEND)), pair.inline_limit
    sizes = [rig.random.randint(min(count, limit), limit) for _ in range(2 * send_laps(pair))]
    pair.stream(
        [pair.prepare(Op.SEND, size, gather=count, inline=True) for size in sizes[at : at + 4]]
        for at in range(0, len(sizes), 4)
    )


@rule("inline.gather", qp=QPS, api=("wr",), pieces=("two",))
def test_pieces_that_fit_only_one_by_one(rig: Rig) -> None:
    """ibv_wr_set_inline_data_list must hold their sum against the limit."""
    pair = rig.connect(inline=64, send_sge=2)
    expect_whole_or_failed(pair, over_limit(pair, Op.SEND, "byte", pieces=2))
