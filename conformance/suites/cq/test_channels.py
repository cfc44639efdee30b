"""Which CQ an event is about."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Optional

from conformance.calls.data import CqEvent
from conformance.harness.checks import (
    expect_equal,
    expect_none,
)
from conformance.harness.completion import CompletionQueue
from conformance.harness.pair import Pair
from conformance.harness.rig import Rig
from conformance.suites.cq.watch import EVENT_CQS
from conformance.suites.declare import rule


def expect_events(what: str, pair: Pair, cqs: Sequence[CompletionQueue]) -> None:
    """The events on the target's channel name these CQs, once each."""
    rig, fetched = pair.rig, list[Optional[CqEvent]]()
    while len(fetched) <= len(cqs) and all(fetched):
        seconds = rig.short_timeout if len(fetched) < len(cqs) else rig.settle_time
        fetched.append(pair.target.channel.fetch(seconds))
    number_of = list(rig.session.known).index
    due = sorted(number_of(cq.handle) for cq in cqs)
    named = sorted(number_of(event.cq) for event in fetched if event)
    expect_equal(what, due, named, "event.cq", about=fetched)


@rule("cq.event-names-its-cq", cq=EVENT_CQS, vectors=("first", "last", "spread"), cqs=(2, 4))
def test_cqs_that_share_a_channel(rig: Rig, vectors: str, cqs: int) -> None:
    most = min(limits.vectors for limits in rig.limits)
    chosen = [{"first": 0, "last": most - 1, "spread": n % most}[vectors] for n in range(cqs)]
    first = rig.connect(events=True, vector=chosen[0])
    pairs = [first, *(rig.connect(beside=first, share=("channel",), vector=v) for v in chosen[1:])]
    waking = pairs
    for _ in range(rig.count(6, 12)):
        for pair in waking:  # the others are still armed
            pair.target.recv_cq.arm()
        waking = rig.random.sample(pairs, rig.random.randint(1, cqs))
        for pair in waking:
            pair.settle()
        expect_events("the CQs that the events name", first, [p.target.recv_cq for p in waking])


@rule("cq.event-names-its-cq", cq=EVENT_CQS)
def test_both_cqs_of_one_qp(rig: Rig) -> None:
    pair = rig.connect(events=True)
    back, target = pair.reversed(), pair.target
    for _ in range(5):
        target.send_cq.arm()
        target.recv_cq.arm()
        for direction, cq in (pair, target.recv_cq), (back, target.send_cq):
            direction.settle()
            expect_events("the CQ that the event names", pair, [cq])


@rule("cq.event-names-its-cq", cq=EVENT_CQS)
def test_channels_are_separate(rig: Rig) -> None:
    first = rig.connect(events=True)
    second = rig.connect(beside=first)
    second.target.recv_cq.arm()
    for busy, idle in (first, second), (second, first):
        first.target.recv_cq.arm()
        busy.settle()
        expect_events("the CQ that the event names", busy, [busy.target.recv_cq])
        stray = idle.target.channel.fetch(rig.settle_time)
        expect_none(stray, "no event on another CQ's channel", "one came", "event.unexpected")
