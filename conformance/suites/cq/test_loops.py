"""Event loops, with the completion put at each point of the loop in turn."""

from __future__ import annotations

from conformance.harness.checks import (
    expect,
)
from conformance.harness.rig import Rig
from conformance.suites.cq.watch import EVENT_CQS, SIDES, Watch
from conformance.suites.declare import rule

POINTS = ("first-poll", "arm", "second-poll", "wait")


def land(watch: Watch, count: int = 1) -> None:
    for _ in range(count):
        watch.complete()
    watch.rig.sleep(watch.rig.settle_time / 3)


@rule(
    "cq.safe-loop-never-stalls",
    side=SIDES,
    cq=("classic", "batch", "extended"),
    before=(*POINTS, "each"),
    burst=(1, 3),
)
def test_completion_lands_at_each_point(rig: Rig, side: str, before: str, burst: int) -> None:
    watch = Watch(rig, side, send_depth=12, recv_depth=12)

    def step(point: str, landing: bool) -> None:
        if landing and before in (point, "each"):
            land(watch, burst)
        if point == "arm":
            watch.cq.arm()
        elif point != "wait":
            watch.queued -= len(watch.cq.poll())

    def turn(landing: bool = False) -> None:
        for point in POINTS:
            step(point, landing)

    def wait_for_the_rest(what: str) -> None:
        for _ in range(1000):
            if watch.queued <= 0 and watch.owner.channel.fetch(0) is None:
                return
            if watch.queued > 0:
                watch.expect_event(what)
            turn()
        expect(False, "the loop to come to rest", "it kept waking up")

    for _ in range(rig.count(5, 12)):
        turn(landing=True)
        wait_for_the_rest(f"a completion that landed before the {before} step")
        land(watch)  # whatever that did to the arm, the loop must still wake up
        wait_for_the_rest(f"the next completion after one that landed before the {before} step")
        watch.pair.recycle()


@rule("cq.unsafe-loops", side=SIDES, cq=EVENT_CQS)
def test_no_poll_after_arming(rig: Rig, side: str) -> None:
    watch = Watch(rig, side)
    watch.cq.poll()
    land(watch)
    rig.sleep(0.1)
    watch.cq.arm()
    woken = watch.owner.channel.fetch(max(0.05, 5 * rig.settle_time))
    rig.observe("keeps the wake-up" if woken else "loses a wake-up")


@rule("cq.unsafe-loops", side=SIDES, cq=EVENT_CQS)
def test_draining_only_in_part(rig: Rig, side: str) -> None:
    watch = Watch(rig, side)
    watch.cq.arm()
    land(watch, 3)
    rig.sleep(0.1)
    watch.require_event()
    watch.cq.arm()
    watch.cq.poll(1)
    woken = watch.owner.channel.fetch(max(0.05, 5 * rig.settle_time))
    rig.observe("keeps the wake-up" if woken else "loses a wake-up")
