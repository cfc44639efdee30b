"""Arming for solicited completions only."""

from __future__ import annotations

from conformance.calls.data import FETCHES, OUTBOUND, RECEIVED, SEND_SIGNALED, SEND_SOLICITED, Op
from conformance.harness.rig import Rig
from conformance.outcome import Unsupported
from conformance.suites.cq.watch import ERRORS, EVENT_CQS, SIDES, Watch, fits
from conformance.suites.declare import APIS, BOTH, QPS, RQS, rule
from conformance.suites.sizes import sized


@rule("cq.solicited-fires", qp=QPS, op=RECEIVED, api=APIS, rq=RQS, cq=EVENT_CQS)
def test_solicited_message(rig: Rig, op: Op) -> None:
    watch = Watch(rig, inline=32)
    pair = watch.pair
    shapes = [(sized(pair, name), False) for name in ("small", "packet", "packets")]
    shapes += [(0, False), (9, pair.initiator.info.inline >= 9)]
    for size, inline in shapes * 2:
        watch.cq.arm(solicited_only=True)
        watch.complete(op, size, solicited=True, inline=inline)
        watch.expect_event(f"a solicited message of {size} bytes")
        watch.drain()


@rule("cq.solicited-fires", qp=QPS, before=("queued", "plain", "plain-polled", "same-list"))
def test_solicited_among_plain_messages(rig: Rig, before: str) -> None:
    watch = Watch(rig)
    pair = watch.pair
    for _ in rig.rounds(5):
        if before == "queued":
            watch.complete()
        watch.cq.arm(solicited_only=True)
        if before == "same-list":
            transfers = [
                pair.prepare(flags=SEND_SOLICITED * (n == 1) | SEND_SIGNALED * (n == 2))
                for n in range(3)
            ]
            pair.post(*transfers)
            pair.expect_sent(*transfers)
            watch.queued += 3
        else:
            watch.complete()
            if before == "plain-polled":
                watch.drain()
            watch.complete(solicited=True)
        watch.expect_event("a solicited message among plain ones")
        watch.drain()


@rule(
    "cq.error-is-solicited",
    error=ERRORS,
    cq=EVENT_CQS,
    where=lambda row: row["cq"] == "classic" or row["error"] == "long-message",
)
def test_error(rig: Rig, error: str) -> None:
    watch = Watch.for_error(rig, error)
    watch.cq.arm(solicited_only=True)
    watch.fail(error)
    watch.expect_event("a completion with an error", succeeded=False)


@rule("cq.error-is-solicited", rq=RQS)
def test_error_of_a_solicited_message(rig: Rig) -> None:
    watch = Watch(rig)
    watch.cq.arm(solicited_only=True)
    watch.fail("long-solicited-message")
    watch.expect_event("a completion with an error", succeeded=False)


@rule(
    "cq.unsolicited-is-silent",
    qp=QPS,
    op=(*OUTBOUND, *FETCHES),
    api=APIS,
    side=SIDES,
    cq=EVENT_CQS,
    where=fits,
)
def test_plain_completions(rig: Rig, op: Op, side: str) -> None:
    watch = Watch(rig, side, inline=32)
    watch.cq.arm(solicited_only=True)
    for size in 8, 0, sized(watch.pair, "packets"):
        inline = op in OUTBOUND and 0 < size <= watch.pair.initiator.info.inline
        watch.complete(op, size, inline=inline)
        watch.drain()
    watch.expect_silence("for completions that are not solicited")
    watch.show_that_events_work()


@rule("cq.unsolicited-is-silent", qp=QPS, op=RECEIVED, api=APIS)
def test_sender_of_a_solicited_message(rig: Rig, op: Op) -> None:
    """The flag asks for an event at the receiver, never at the sender."""
    watch = Watch(rig, "send")
    watch.cq.arm(solicited_only=True)
    for _ in rig.rounds(2):
        watch.complete(op, solicited=True)
        watch.drain()
    watch.expect_silence("for the send completion of a solicited message")
    watch.show_that_events_work()


@rule("cq.unsolicited-is-silent", qp=QPS, api=APIS, rq=RQS, fired=BOTH)
def test_nothing_is_left_of_earlier_solicited_messages(rig: Rig, fired: bool) -> None:
    watch = Watch(rig, send_depth=2, recv_depth=2)
    if fired:
        watch.show_that_events_work()
    for solicited in [True] * 8 + [False]:  # through every slot; the last is past any late event
        watch.complete(solicited=solicited)
        watch.drain()

    watch.cq.arm(solicited_only=True)
    for _ in rig.rounds(8):
        watch.complete()
        watch.drain()

    watch.expect_silence("for plain messages that follow solicited ones")
    watch.show_that_events_work()


@rule("cq.arm-upgrade", side=SIDES, cq=EVENT_CQS, arms=("sa", "as", "sas", "ass", "ssa"))
def test_arm_for_any_wins(rig: Rig, side: str, arms: str) -> None:
    """In `arms`, s is a solicited-only arm and a one for any completion."""
    if not rig.is_ib and (side, arms) not in (("recv", "sa"), ("recv", "as")):
        raise Unsupported("Mixed arms bind only InfiniBand and RoCE; the plain forms are observed.")
    watch = Watch(rig, side)
    for _ in range(5):
        for kind in arms:
            watch.cq.arm(solicited_only=kind == "s")
        watch.complete()
        watch.expect_event("a plain completion after arms of both kinds")
        watch.drain()


@rule("cq.arm-upgrade", qp=QPS, cq=EVENT_CQS)
def test_upgrade_after_a_plain_completion(rig: Rig) -> None:
    watch = Watch(rig)
    for _ in rig.rounds(5):
        watch.cq.arm(solicited_only=True)
        watch.complete()
        watch.drain()
        watch.cq.arm()
        watch.complete()
        watch.expect_event("a plain completion after the arm was upgraded")
        watch.drain()


@rule("cq.solicited-fires")
def test_solicited_arms_in_a_long_run(rig: Rig) -> None:
    watch = Watch(rig)
    for number in range(1, rig.count(80, 500)):
        watch.cq.arm(solicited_only=True)
        watch.complete(size=8, solicited=True)
        watch.expect_event(f"solicited message number {number}")
        watch.drain()
        watch.pair.recycle()


@rule("cq.unsolicited-is-silent", side=SIDES, quick={"side": "recv"})
def test_silent_in_a_long_run(rig: Rig, side: str) -> None:
    watch = Watch(rig, side)
    watch.cq.arm(solicited_only=True)
    watch.pair.stream(
        [watch.pair.prepare(size=8) for _ in range(15)] for _ in range(rig.count(10, 40))
    )
    watch.expect_silence("for completions that are not solicited")
    watch.show_that_events_work()
