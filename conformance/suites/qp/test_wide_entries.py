"""Messages that only the larger kind of CQ entry can carry."""

from __future__ import annotations

from conformance.calls.data import Op
from conformance.harness.rig import Rig
from conformance.suites.declare import POLLING, RQS, rule
from conformance.suites.qp.test_surroundings import in_mode
from conformance.suites.workloads import VARIED

WIDE = ("wide-completions",)
# Shorter ones have cases of their own, whose failure would hide these.
SIZES = (33, 48, 63, 64, 65)


@rule("qp.library-modes", mode=WIDE, cq=POLLING)
def test_reads_of_up_to_64_bytes(rig: Rig, mode: str) -> None:
    pair = rig.connect(**in_mode(rig, mode), **VARIED, signal_all=True)
    counts = range(1, min(pair.gather_limit(Op.READ), 5) + 1)
    pair.stream([pair.prepare(Op.READ, size, gather=count) for count in counts] for size in SIZES)


@rule("qp.library-modes", mode=WIDE, cq=POLLING, rq=RQS)
def test_sends_of_up_to_64_bytes(rig: Rig, mode: str) -> None:
    pair = rig.connect(**in_mode(rig, mode), **VARIED)
    counts = range(1, min(pair.target.info.recv_sge, 3) + 1)
    pair.stream([pair.prepare(Op.SEND, size, scatter=count)] for size in SIZES for count in counts)
