"""One CQ under observation, with ways to add completions to it."""

from __future__ import annotations

from typing import Any

from conformance.calls.conditions import Compare
from conformance.calls.data import (
    SEND_SIGNALED,
    SEND_SOLICITED,
    Completion,
    CqEvent,
    Op,
    State,
)
from conformance.harness.checks import (
    expect_field,
    expect_none,
    expect_some,
    expect_that,
)
from conformance.harness.pair import USUAL_SIZE, Transfer
from conformance.harness.rig import Rig
from conformance.outcome import Missed, Unsupported
from conformance.suites import faults

EVENT_CQS = ("classic", "extended")
SIDES = ("recv", "send")
ERRORS = ("long-message", "flushed-receive", "bad-local-key", "bad-remote-key", "no-receive")


def fits(row: dict[str, Any]) -> bool:
    """Only some opcodes complete at the receiver."""
    return row.get("side") != "recv" or row.get("op", Op.SEND) in (
        Op.SEND,
        Op.SEND_IMM,
        Op.WRITE_IMM,
    )


class Watch:
    """The target's receive CQ, or the initiator's send CQ."""

    def __init__(self, rig: Rig, side: str = "recv", **requested: Any) -> None:
        self.rig, self.side = rig, side
        self.pair = pair = rig.connect(events=True, **requested)
        self.owner = pair.target if side == "recv" else pair.initiator
        self.cq = self.owner.recv_cq if side == "recv" else self.owner.send_cq
        self.queued = 0

    @classmethod
    def for_error(cls, rig: Rig, error: str) -> Watch:
        if not rig.is_ib and error in ("bad-remote-key", "no-receive"):
            raise Unsupported("Only InfiniBand and RoCE report this error to the sender.")
        return cls(rig, "recv" if error in ERRORS[:2] else "send", rnr_retry=0)

    def complete(
        self,
        op: Op = Op.SEND,
        size: int = USUAL_SIZE,
        solicited: bool = False,
        inline: bool = False,
    ) -> None:
        """Causes one successful completion, and takes the one at the other end."""
        pair, flags = self.pair, SEND_SIGNALED | SEND_SOLICITED * solicited
        transfer = pair.prepare(op, size, flags=flags, inline=inline)
        pair.post(transfer)
        self.queued += 1
        self.take_other_end(transfer)

    def fail(self, error: str) -> None:
        """Causes one completion with an error, and no other."""
        pair = self.pair
        if error == "flushed-receive":
            pair.target.rq.post(pair.receive(USUAL_SIZE))
            pair.target.state.move_to(State.ERR)
        elif error == "long-message":
            pair.post(faults.too_long(pair))
        elif error == "long-solicited-message":
            pair.post(faults.too_long(pair).but(flags=SEND_SIGNALED | SEND_SOLICITED))
        elif error == "bad-local-key":
            pair.post(faults.bad_local_key(pair))
        elif error == "bad-remote-key":
            pair.post(faults.AccessFault(pair, Op.WRITE, "wrong-key").transfer)
        else:
            pair.initiator.sq.post(pair.prepare().request)
        self.queued += 1

    def drain(self, succeeded: bool = True) -> list[Completion]:
        """Takes the completions that have been caused. Without them, a case shows nothing."""
        due, self.queued = self.queued, 0
        seen = self.cq.wait(due, self.pair.arrival_time if succeeded else self.rig.short_timeout)
        if len(seen) < due and not (succeeded and self.pair.reliable):
            raise Missed("The completion that was to raise the event never came.")
        if due:
            words = f"the number of completions to be {due}", f"it was {len(seen)}"
            expect_that(seen, Compare("count", "==", due), *words, "completion.count")
        if succeeded:
            for completion in seen:
                expect_field("the status", completion, "status", 0, "completion.status")
        elif not any(completion.status for completion in seen):
            raise Missed("The request that was to fail succeeded.")
        return seen

    def fires(self, succeeded: bool = True) -> CqEvent | None:
        """Fetches an event. The wait is generous, and runs from the time of the completion."""
        if event := self.owner.channel.fetch(self.rig.short_timeout):
            return event
        early = self.cq.poll(self.queued)
        if not succeeded and early and not any(completion.status for completion in early):
            raise Missed("The request that was to fail succeeded.")
        self.queued -= len(early)
        late = self.queued > 0
        if late:
            self.drain(succeeded)
        return self.owner.channel.fetch(self.rig.short_timeout if late else self.rig.settle_time)

    def expect_event(self, why: str, succeeded: bool = True) -> None:
        words = f"an event for {why}", "the completion came without one", "event.missing"
        expect_some(self.fires(succeeded), *words)

    def gets_event(self) -> CqEvent | None:
        """The event that comes within the time that events take here, if any."""
        return self.owner.channel.fetch(self.rig.settle_time)

    def expect_silence(self, why: str) -> None:
        expect_none(self.gets_event(), f"no event {why}", "one came", "event.unexpected")

    def show_that_events_work(self) -> None:
        self.cq.arm()
        self.complete()
        if not self.fires():
            raise Missed("This CQ raises no events at all, so its silence shows nothing.")
        self.drain()
        self.rig.control("The same CQ raised an event when armed for any completion.")

    def require_event(self) -> None:
        """For cases that need an event, but whose rule is not that one comes."""
        self.require(self.fires())

    def require(self, fired: object) -> None:
        if not fired:
            raise Missed("The armed CQ raised no event: see cq.armed-fires.")

    def take_other_end(self, transfer: Transfer) -> None:
        if self.side == "recv":
            self.pair.expect_sent(transfer)
        else:
            self.pair.expect_received(transfer)
