"""What an inline request carries."""

from __future__ import annotations

from conformance.calls.data import LOCAL_WRITE, MOST, OUTBOUND, Op
from conformance.harness.rig import Rig
from conformance.suites.declare import APIS, BOTH, QPS, rule
from conformance.suites.sizes import ENTRIES, entries, inline_sizes, several


@rule("inline.ignores-lkey", qp=QPS, op=OUTBOUND, api=APIS)
def test_unregistered_memory(rig: Rig, op: Op) -> None:
    pair = rig.connect(inline=MOST)
    pair.stream(
        [pair.prepare(op, size, inline=True, registered=False)] for size in inline_sizes(pair)
    )


@rule(
    "inline.ignores-lkey",
    qp=QPS,
    op=OUTBOUND,
    key=("ones", "random", "deregistered", "other-range", "other-pd"),
    pieces=("one", "three"),
)
def test_key_that_grants_nothing(rig: Rig, op: Op, key: str, pieces: str) -> None:
    pair = rig.connect(inline=128, send_sge=3)
    region = pair.initiator.memory.region(8, LOCAL_WRITE, foreign=key == "other-pd")
    if key == "deregistered":
        pair.initiator.memory.deregister(region)
    lkey = {"ones": 0xFFFFFFFF, "random": rig.random.getrandbits(32)}.get(key, region.lkey)
    count = entries(pieces, pair.gather_limit(op))

    for size in pair.inline_limit, 3:
        transfer = pair.prepare(op, size, gather=count, inline=True)
        pair.deliver(transfer.but(gather=tuple(p._replace(lkey=lkey) for p in transfer.source)))


@rule(
    "inline.gather",
    qp=QPS,
    op=OUTBOUND,
    api=APIS,
    pieces=ENTRIES,
    # An unreliable WRITE that carries nothing cannot be told from a lost one.
    where=lambda row: (row["qp"], row["op"], row["api"]) != ("uc", Op.WRITE, "wr"),
)
def test_uneven_pieces(rig: Rig, op: Op, pieces: str) -> None:
    pair = rig.connect(inline=MOST if pieces == "two" else 256, send_sge=entries(pieces, MOST))
    count = several(pieces, pair.gather_limit(op))
    sizes = sorted({min(count, pair.inline_limit), *inline_sizes(pair)} - {1})
    pair.stream([pair.prepare(op, size, gather=count, inline=True)] for size in sizes)


@rule("inline.gather", qp=QPS, op=(Op.SEND, Op.WRITE_IMM, Op.WRITE), registered=BOTH)
def test_every_place_to_cut(rig: Rig, op: Op, registered: bool) -> None:
    pair = rig.connect(inline=132, send_sge=2)
    size = min(pair.inline_limit, 132)
    cuts = range(1, size, rig.count(9, 1))
    pair.stream(
        [
            pair.prepare(op, gather=[cut, size - cut], inline=True, registered=registered)
            for cut in cuts[start : start + 12]
        ]
        for start in range(0, len(cuts), 12)
    )
