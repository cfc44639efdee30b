"""Threads that post to one queue at once."""

from __future__ import annotations

import pytest

from conformance.calls.data import RECEIVED
from conformance.harness.rig import Rig
from conformance.race import races
from conformance.race.layout import Crowd
from conformance.race.sweep import Sweep
from conformance.suites.declare import APIS, QPS, RQS, rule


@rule("post.concurrent", qp=QPS, api=APIS)
@pytest.mark.rdma_exclusive
def test_threads_post_sends(rig: Rig, qp: str) -> None:
    """Every opcode but the atomics, inline and not, signalled and not."""
    race = races.rounds(races.connect(rig, inline=256), Crowd.SENDS)

    sweep = Sweep(rig, weight=2 if qp == "rc" else 0.7)
    sweep.steadily(race, races.SPREADS_NS)

    sweep.conclude("a post began while another thread was posting to the same QP")


@rule("post.concurrent", rq=RQS)
@pytest.mark.rdma_exclusive
def test_threads_post_receives(rig: Rig) -> None:
    race = races.rounds(races.connect(rig), Crowd.RECEIVES, RECEIVED)

    sweep = Sweep(rig, weight=1.5)
    sweep.steadily(race, races.SPREADS_NS)

    sweep.conclude("a post began while another thread was posting to the same receive queue")
