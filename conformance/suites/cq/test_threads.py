"""CQs that several threads use at once."""

from __future__ import annotations

import errno

import pytest

from conformance.calls.data import RECEIVED
from conformance.harness.checks import (
    expect_field,
    expect_none,
    expect_some,
)
from conformance.harness.rig import Rig
from conformance.outcome import Unsupported
from conformance.race import races
from conformance.race.layout import Crowd
from conformance.race.sweep import Sweep
from conformance.suites.declare import BOTH, CQS, rule


@rule(
    "cq.poll-once",
    cq=CQS,
    entries=("one", "several"),
    where=lambda row: (row["cq"], row["entries"]) not in (("classic", "several"), ("batch", "one")),
)
@pytest.mark.rdma_exclusive
def test_concurrent_pollers(rig: Rig, entries: str) -> None:
    pair = races.connect(rig)
    race = races.rounds(pair, Crowd.POLLS, RECEIVED, batch=1 if entries == "one" else 4)

    sweep = Sweep(rig, weight=1.5)
    sweep.steadily(race, races.SPREADS_NS)

    sweep.conclude("a poll took completions while another thread was polling the same CQ")


@rule("cq.poll-once", cq=("batch", "extended"))
@pytest.mark.rdma_exclusive
def test_polled_while_another_thread_resizes(rig: Rig, cq: str) -> None:
    pair = races.connect(rig)
    outcome = pair.target.recv_cq.resize(128)
    if abs(outcome.code) in (errno.EOPNOTSUPP, errno.ENOSYS):
        raise Unsupported("The device does not offer ibv_resize_cq.", "cq-resize")
    expect_field("the result of ibv_resize_cq", outcome, "code", 0, "refused.ibv_resize_cq")

    # Whether ibv_next_poll keeps other threads out is for the concurrent pollers to judge.
    race = races.rounds(pair, Crowd.RESIZES, RECEIVED, batch=1 if cq == "extended" else 16)

    sweep = Sweep(rig)
    sweep.steadily(race, (1 << 12, 1 << 16, 1 << 19))

    sweep.conclude("a resize began while completions were being added and polled")


@rule("cq.destroy-waits", cq=("classic", "extended"), fetched=(0, 1, 5), unfetched=BOTH)
def test_destroyed_with_events_outstanding(rig: Rig, fetched: int, unfetched: bool) -> None:
    pair = rig.connect(events=True)
    cq, channel = pair.target.recv_cq, pair.target.channel
    for number in range(1 + fetched + unfetched):
        cq.arm()
        pair.settle()
        if number <= fetched:
            named = channel.fetch(rig.short_timeout, acknowledge=number == 0)
            expect_some(named, "an event after the arm", "none came", "event.missing")
    pair.target.destroy_qp()

    cq.begin_destroy()
    owed = fetched
    while owed:
        early = cq.destroyed(max(rig.settle_time, 0.02))
        expected = f"ibv_destroy_cq to wait for {owed} acknowledgements"
        expect_none(early, expected, "it returned", "destroy.early")
        cq.acknowledge(part := (owed + 1) // 2)
        owed -= part

    outcome = cq.destroyed(rig.timeout)
    expected = "ibv_destroy_cq to return once nothing was owed"
    expect_some(outcome, expected, "it kept waiting", "destroy.stuck")
    expect_field("the result of ibv_destroy_cq", outcome, "code", 0, "refused.ibv_destroy_cq")
