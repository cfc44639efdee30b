"""An arm brings one event."""

from __future__ import annotations

from conformance.calls.data import FETCHES, OUTBOUND, Op
from conformance.harness.checks import (
    expect_equal,
    expect_none,
    expect_some,
)
from conformance.harness.rig import Rig
from conformance.outcome import Inconclusive
from conformance.suites.cq.watch import ERRORS, EVENT_CQS, SIDES, Watch, fits
from conformance.suites.declare import BOTH, QPS, RQS, rule
from conformance.suites.sizes import laps, resize

OPS = (*OUTBOUND, *FETCHES)


@rule("cq.armed-fires", qp=QPS, op=OPS, side=SIDES, cq=EVENT_CQS, backlog=BOTH, where=fits)
def test_next_completion_fires(rig: Rig, op: Op, side: str, backlog: bool) -> None:
    watch = Watch(rig, side)
    for number in rig.rounds(10):  # past two turns of a two-bit arm counter
        if backlog:
            watch.complete(op)
            rig.sleep(rig.settle_time / 3)
        watch.cq.arm()
        watch.complete(op)
        watch.expect_event(f"arm number {number + 1}")
        watch.drain()


@rule("cq.armed-fires", side=SIDES, cq=EVENT_CQS, rq=RQS, one_cq=BOTH)
def test_fires_on_every_lap(rig: Rig, side: str, cq: str, rq: str) -> None:
    watch = Watch(rig, side, send_depth=3, recv_depth=3)
    # One row goes on past an eight-bit counter.
    rounds = rig.count(70, 270) if (side, rq, rig.row["one_cq"]) == ("recv", "own", False) else 0
    for number in range(1, max(rounds, laps(watch.pair, watch.cq.size())) + 1):
        watch.cq.arm()
        watch.complete(size=8)
        watch.expect_event(f"arm number {number}")
        watch.drain()
        watch.pair.recycle()


@rule(
    "cq.armed-fires",
    side=SIDES,
    cq=EVENT_CQS,
    between=("arms", "empty-poll", "old-entry-polled", "pause", "resize"),
)
def test_arm_survives_until_the_completion(rig: Rig, side: str, between: str) -> None:
    watch = Watch(rig, side)
    size, most = watch.cq.size(), min(limits.max_cqe for limits in rig.limits)
    for number in range(1, 6):
        if between == "old-entry-polled":
            watch.complete()
            rig.sleep(rig.settle_time / 3)
        watch.cq.arm()
        if between == "arms":
            for _ in range(number):
                watch.cq.arm()
        elif between == "pause":
            rig.sleep(0.03)
        elif between == "resize":
            resize(watch.cq, min(size << number, most))
        watch.drain()
        watch.cq.poll()
        watch.complete()
        watch.expect_event(f"a completion after {between}")
        watch.drain()


@rule("cq.armed-fires", error=ERRORS, cq=EVENT_CQS)
def test_error_fires(rig: Rig, error: str) -> None:
    watch = Watch.for_error(rig, error)
    watch.cq.arm()
    watch.fail(error)
    watch.expect_event("a completion with an error", succeeded=False)


@rule("cq.armed-fires", qp=QPS, cq=EVENT_CQS, message=("solicited", "empty", "long", "inline"))
def test_any_message_fires(rig: Rig, message: str) -> None:
    watch = Watch(rig, inline=32)
    size = {"empty": 0, "long": min(watch.pair.largest, 20_000)}.get(message, 20)
    inline = message == "inline" and watch.pair.inline_limit >= size
    for _ in rig.rounds(3):
        watch.cq.arm()
        watch.complete(size=size, solicited=message == "solicited", inline=inline)
        watch.expect_event(f"a message that is {message}")
        watch.drain()


@rule("cq.armed-fires", cq=EVENT_CQS)
def test_armed_before_the_connection(rig: Rig) -> None:
    pair = rig.unconnected(events=True)
    pair.target.recv_cq.arm()
    rig.initialise(pair)
    rig.link(pair)
    pair.settle()
    event = pair.target.channel.fetch(rig.short_timeout)
    expect_some(event, "an event", "the completion came without one", "event.missing")


@rule("cq.one-shot", qp=QPS, side=SIDES, cq=EVENT_CQS, solicited=BOTH)
def test_no_event_without_an_arm(rig: Rig, side: str, solicited: bool) -> None:
    watch = Watch(rig, side)
    other = watch.owner.send_cq if side == "recv" else watch.owner.recv_cq
    other.arm()  # the QP's other CQ, which gets nothing
    for _ in range(3):
        watch.complete(solicited=solicited)
    watch.drain()
    watch.expect_silence("from a CQ that was never armed")
    watch.show_that_events_work()


@rule("cq.one-shot", error=ERRORS, spent=BOTH)
def test_no_event_for_an_error_without_an_arm(rig: Rig, error: str, spent: bool) -> None:
    watch = Watch.for_error(rig, error)
    if spent:
        watch.show_that_events_work()
    watch.fail(error)
    watch.drain(succeeded=False)
    watch.expect_silence("for an error on a CQ that is not armed")


@rule(
    "cq.one-shot",
    qp=QPS,
    side=SIDES,
    cq=EVENT_CQS,
    solicited=BOTH,
    more=("before-fetch", "after-fetch", "after-poll"),
)
def test_one_event_for_one_arm(rig: Rig, side: str, solicited: bool, more: str) -> None:
    watch = Watch(rig, side)
    for _ in rig.rounds(3, 10):
        watch.cq.arm()
        for _ in range(3 if more == "before-fetch" else 1):
            watch.complete(solicited=solicited)
        watch.require_event()
        if more == "after-poll":
            watch.drain()
        watch.complete(solicited=solicited)
        watch.drain()
        watch.expect_silence("after the arm had fired")


@rule("cq.one-shot", qp=QPS, cq=EVENT_CQS, arms=(1, 2))
def test_solicited_arms_are_used_up_too(rig: Rig, arms: int) -> None:
    watch = Watch(rig)
    for _ in range(arms):
        watch.cq.arm(solicited_only=True)
    watch.complete(solicited=True)
    if not watch.fires():
        raise Inconclusive("No solicited-only arm fires here: see cq.solicited-fires.")
    rig.control("The first solicited message raised an event.")
    events = 1
    for _ in range(arms + 2):
        watch.complete(solicited=True)
        watch.drain()
        while events < arms and watch.gets_event():
            events += 1
        if events == arms:
            words = f"at most {arms} events for {arms} arms", "there were more", "event.unexpected"
            expect_none(watch.gets_event(), *words)


@rule("cq.entry-before-event", qp=QPS, op=OPS, side=SIDES, cq=EVENT_CQS, where=fits)
def test_entry_is_there_after_the_event(rig: Rig, op: Op, side: str) -> None:
    watch = Watch(rig, side, send_depth=3, recv_depth=3)
    pair = watch.pair
    for _ in rig.rounds(10, 24):
        transfer = pair.prepare(op, rig.random.choice((8, min(pair.largest, 9000))))
        watch.cq.arm()
        pair.post(transfer)
        event, seen = watch.owner.channel.fetch_and_poll(watch.cq, rig.short_timeout)
        watch.require(event)
        expected = "the completion to be there once its event was fetched"
        expect_some(seen, expected, "the CQ was empty", "event.before-entry")
        watch.take_other_end(transfer)
        pair.recycle()


@rule("cq.entry-before-event", cq=EVENT_CQS, cause=("nothing", "unsignalled-send", "remote-write"))
def test_no_event_before_any_entry(rig: Rig, cause: str) -> None:
    watch = Watch(rig, "recv" if cause == "remote-write" else "send")
    watch.cq.arm()
    if cause == "unsignalled-send":
        watch.pair.post(transfer := watch.pair.prepare(flags=0))
        watch.pair.expect_received(transfer)
    elif cause == "remote-write":
        watch.pair.post(transfer := watch.pair.prepare(Op.WRITE))
        watch.pair.expect_sent(transfer)
    watch.expect_silence("from a CQ that has never had an entry")
    watch.show_that_events_work()


@rule("cq.arm-with-backlog", side=SIDES, cq=EVENT_CQS, solicited=BOTH)
def test_arming_a_cq_that_has_entries(rig: Rig, side: str, solicited: bool) -> None:
    watch = Watch(rig, side)
    watch.complete(solicited=solicited)
    rig.sleep(max(0.1, 5 * rig.settle_time))
    watch.cq.arm(solicited_only=solicited)
    fired = watch.owner.channel.fetch(max(0.05, 5 * rig.settle_time))
    queued = watch.cq.poll()
    expect_equal("the number of queued completions", 1, len(queued), about=[queued])
    rig.observe("fires for a queued completion" if fired else "waits for a new completion")


@rule("cq.rearm-before-fetch", side=SIDES, cq=EVENT_CQS)
def test_arming_again_with_an_event_unfetched(rig: Rig, side: str) -> None:
    watch = Watch(rig, side)
    for _ in range(2):
        watch.cq.arm()
        watch.complete()
        watch.drain()
        rig.sleep(max(0.05, 5 * rig.settle_time))
    watch.require_event()
    second = watch.owner.channel.fetch(max(0.1, 5 * rig.settle_time))
    rig.observe("yields a second event" if second else "yields no second event")


@rule("cq.one-shot", side=SIDES, quick={"side": "recv"})
def test_no_extra_event_in_a_long_run(rig: Rig, side: str) -> None:
    """An extra event that is taken for the next arm's leaves that one over at the end."""
    watch = Watch(rig, side)
    for _ in range(rig.count(80, 400)):
        watch.cq.arm()
        watch.complete(size=8)
        watch.require_event()
        watch.complete(size=8)
        watch.drain()
        second = watch.owner.channel.fetch(0)
        expect_none(second, "one event for one arm", "a second came", "event.unexpected")
        watch.pair.recycle()
    watch.expect_silence("after the last arm had fired")
