"""Completions that race with arming, and with their own events."""

from __future__ import annotations

from typing import Any

import pytest

from conformance.calls.data import RECEIVED, Op
from conformance.harness.rig import Rig
from conformance.race import races, sizes
from conformance.race.layout import Loop, Watch
from conformance.race.model import Race
from conformance.race.sweep import Sweep
from conformance.suites.declare import CQS, RQS, rule
from conformance.suites.rows import Row

SIDES = ("receive", "send")
LANDED = "the completion landed between the two polls"
SLEPT = "a loop without the second poll slept on a completion"


def has_such_a_completion(row: Row) -> bool:
    if row["side"] == "send":
        return row["rq"] == "own" and row["op"] is not Op.WRITE_IMM
    return row["op"] in RECEIVED


COMPLETIONS: dict[str, Any] = {
    "side": SIDES,
    "op": (Op.SEND, Op.WRITE_IMM, Op.READ),
    "rq": RQS,
    "cq": ("classic", "extended"),
    "qp": ("rc", "ud"),
    "where": lambda row: has_such_a_completion(row) and is_main_path(row),
}


def is_main_path(row: Row) -> bool:
    """At most one step away from a plain SEND."""
    plain = {"op": Op.SEND, "rq": "own", "cq": "classic", "qp": "rc"}
    return sum(row[name] != value for name, value in plain.items()) <= 1


def event_race(rig: Rig, name: str, side: str, op: Op = Op.SEND, **choices: Any) -> Race:
    pair = races.connect(rig, events=True)
    lengths = [size for size in sizes.one_packet(pair) if size < 256]  # alike, for steady timing
    return races.race(name, pair, lengths, op=op, watch=Watch[side.upper()], **choices)


@rule("cq.safe-loop-never-stalls", **COMPLETIONS)
@pytest.mark.rdma_exclusive
def test_completion_swept_across_the_loop(rig: Rig, side: str, op: Op) -> None:
    sweep = Sweep(rig)
    sweep.across(event_race(rig, "loop", side, op, loop=Loop.SAFE))
    sweep.conclude(LANDED, SLEPT)


@rule("cq.armed-fires", side=SIDES, cq=("classic", "extended"))
@pytest.mark.rdma_exclusive
def test_arm_races_a_completion(rig: Rig, side: str) -> None:
    sweep = Sweep(rig)
    sweep.across(event_race(rig, "loop", side, loop=Loop.ALWAYS_ARMS))
    sweep.conclude("an earlier completion landed while the CQ was being armed")


@rule("cq.armed-fires", side=SIDES)
@pytest.mark.rdma_exclusive
def test_armed_again_the_moment_the_event_is_fetched(rig: Rig, side: str) -> None:
    sweep = Sweep(rig, weight=1.5)
    sweep.steadily(event_race(rig, "fetch", side, tolerant=True))
    sweep.conclude("the event was fetched the moment that it appeared")


@rule("cq.one-shot", side=SIDES)
@pytest.mark.rdma_exclusive
def test_long_run_of_arms(rig: Rig, side: str) -> None:
    sweep = Sweep(rig)
    sweep.steadily(event_race(rig, "fetch", side, tolerant=True, counts_events=True))
    sweep.conclude("the event was fetched the moment that it appeared")


@rule("cq.entry-before-event", **COMPLETIONS)
@pytest.mark.rdma_exclusive
def test_polled_the_moment_the_event_is_fetched(rig: Rig, side: str, op: Op) -> None:
    sweep = Sweep(rig)
    sweep.from_zero(event_race(rig, "fetch", side, op), delays=(0, 512, 8192))
    sweep.conclude("the event was fetched, and the CQ polled, the moment that it appeared")


@rule("cq.unsafe-loops", side=SIDES)
@pytest.mark.rdma_exclusive
def test_racing_without_the_second_poll(rig: Rig, side: str) -> None:
    # An event that is merely slow must not pass for a lost one.
    race = event_race(rig, "loop", side, settle_ns=round(rig.short_timeout / 25 * 1e9))

    sweep = Sweep(rig, weight=0.5)
    sweep.across(race, control=True)

    sweep.conclude(LANDED, SLEPT)
    rig.observe("loses wake-ups" if sweep.totals["control_lost"] else "no wake-up was lost")


@rule("cq.poll-once", cq=CQS)
@pytest.mark.rdma_exclusive
def test_long_stream_in_any_batch_size(rig: Rig) -> None:
    sweep = Sweep(rig, weight=1.5)
    sweep.steadily(races.rounds(races.connect(rig, cq_size=48)))
    sweep.conclude("a request went through small CQs that were polled in batches of random size")
