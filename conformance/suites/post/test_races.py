"""Requests in bulk."""

from __future__ import annotations

import pytest

from conformance.calls.data import OPS_OF, OUTBOUND, Op
from conformance.harness.rig import Rig
from conformance.race import races
from conformance.race.layout import SHORT
from conformance.race.sweep import Sweep
from conformance.suites.declare import BOTH, rule


@rule("post.signalling", with_reads=BOTH)
@pytest.mark.rdma_exclusive
def test_long_stream_completes_in_order(rig: Rig, with_reads: bool) -> None:
    ops = [op for op in OPS_OF["rc"] if with_reads or op is not Op.READ]

    sweep = Sweep(rig)
    sweep.steadily(races.rounds(races.connect(rig), ops=ops, reads_keep_place=True))

    sweep.conclude("a request of a mixed stream, signalled or not, was checked for its place")


@rule("post.gather")
@pytest.mark.rdma_exclusive
def test_short_sources_across_a_page_edge(rig: Rig) -> None:
    pair = races.connect(rig)
    race = races.rounds(pair, ops=(*OUTBOUND, Op.READ), lengths=range(2, SHORT + 1), straddle=True)

    sweep = Sweep(rig, weight=0.5)
    sweep.steadily(race)

    sweep.conclude("a short message of a stream began on one page and ended on the next")
