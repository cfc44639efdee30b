"""An endpoint's completion queues and their channel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from conformance.calls import cq as calls
from conformance.calls.conditions import Compare, Succeeds
from conformance.calls.cq import GetCqEvent, PollCq
from conformance.calls.data import (
    Buffer,
    Completion,
    Contents,
    CqEvent,
    Event,
    Handle,
    Outcome,
    Overfilled,
    Refusal,
    Spec,
)
from conformance.calls.device import GetAsyncEvent
from conformance.calls.memory import ReadMemory, WriteMemory
from conformance.calls.record import Check
from conformance.harness.session import Caller


class Channel:
    def __init__(self, caller: Caller, handle: Handle, context: Handle) -> None:
        self._caller, self.handle = caller, handle
        caller.do(calls.CreateCompChannel(handle, context))

    def fetch(self, seconds: float, acknowledge: bool = True) -> CqEvent | None:
        return self._checked(self._caller.do(GetCqEvent(self.handle, seconds, acknowledge)))

    def fetch_and_poll(
        self, cq: CompletionQueue, seconds: float
    ) -> tuple[CqEvent | None, list[Completion]]:
        """Fetches one event, and at once polls for one entry."""
        poll = PollCq(cq.handle, 1, 0, cq.style)
        event, seen = self._caller.do_all((GetCqEvent(self.handle, seconds), poll))
        return self._checked(event), cq.checked(seen, 1)

    def _checked(self, event: CqEvent | None) -> CqEvent | None:
        if event is None or (event.cq and event.has_its_context):
            return event
        if event.cq:
            check = Check("event.cq_context", Compare("has_its_context", "==", 1))
            words = "an event to carry its CQ's cq_context", "it had another"
        else:
            check = Check("event.cq", Compare("cq", "!=", ""))
            words = "an event to name a CQ of its channel", "it named none"
        raise self._caller.session.failed(check, event, *words)


class CompletionQueue:
    """`style` says how it is polled. An extended CQ also takes ibv_poll_cq, as "batch"."""

    def __init__(self, caller: Caller, spec: Spec, call: calls.CreateCq) -> None:
        self._caller, self.style, self.handle, self._context = (
            caller,
            spec.cq,
            call.cq,
            call.context,
        )
        self._wc_flags = calls.WC_BASICS | calls.WC_ADDRESSES
        if spec.cq != "extended":
            caller.do(call)
            return
        full = calls.CreateCqEx(*call[:3], self._wc_flags, *call[3:], spec.single_threaded)
        refused = "refuses wc_flags", spec.single_threaded
        if spec.wc_flags is not None:
            self._wc_flags = spec.wc_flags
            caller.optional(full._replace(wc_flags=spec.wc_flags), "these fields", None)
        elif refused in caller.side.found or isinstance(caller.attempt(full), Refusal):
            self._wc_flags, lack = calls.WC_BASICS, ("extended CQs", "extended-cq")
            caller.optional(
                full._replace(wc_flags=calls.WC_BASICS),
                *("single-threaded CQs", None) if spec.single_threaded else lack,
            )
            caller.side.found[refused] = True

    def gives(self, field: str) -> bool:
        """Whether this field of its Completions was read."""
        return not calls.WC_FIELDS.get(field, 0) & ~self._wc_flags

    def size(self) -> int:
        size: int = self._caller.do(calls.ReadCqSize(self.handle))
        return size

    def poll(self, most: int = 64) -> list[Completion]:
        return self.checked(self._caller.do(PollCq(self.handle, most, 0, self.style)), most)

    def wait(self, count: int, seconds: float) -> list[Completion]:
        """Polls until it has `count` completions, or the time is up."""
        if count <= 0:
            return []
        poll = PollCq(self.handle, int(count), seconds, self.style)
        return self.checked(self._caller.do(poll), count)

    def wait_and_read(
        self, count: int, seconds: float, lists: Sequence[Sequence[Buffer]]
    ) -> tuple[list[Completion], list[Contents]]:
        """Like `wait`, and copies these buffers at once after the last poll, the last first."""
        reads = [ReadMemory(tuple(buffers)) for buffers in reversed(lists)]
        poll = PollCq(self.handle, count, seconds, self.style)
        seen, *contents = self._caller.do_all((poll, *reads))
        return self.checked(seen, count), contents[::-1]

    def wait_and_write(self, seconds: float, buffers: Sequence[Buffer], data: bytes) -> bool:
        """Waits for one completion, and at once reuses these buffers."""
        poll = PollCq(self.handle, 1, seconds, self.style)
        return bool(self.checked(self._caller.do_all((poll, WriteMemory((*buffers,), data)))[0], 1))

    def start_poll(self) -> list[Completion]:
        """Takes one entry of an extended CQ, and leaves the poll open for `finish_poll`."""
        return self.checked(self._caller.do(calls.StartPoll(self.handle)), 1)

    def finish_poll(self, most: int = 64) -> list[Completion]:
        return self.checked(self._caller.do(calls.FinishPoll(self.handle, most)), most)

    def arm(self, solicited_only: bool = False) -> None:
        call = calls.ReqNotifyCq(self.handle, solicited_only)
        if solicited_only and self._caller.side.port.transport == "other":
            self._caller.optional(call, "solicited-only arming", "solicited")
        else:
            self._caller.do(call)

    def resize(self, size: int) -> Outcome:
        outcome: Outcome = self._caller.do(calls.ResizeCq(self.handle, size))
        return outcome

    def acknowledge(self, count: int) -> None:
        self._caller.do(calls.AckCqEvents(self.handle, count))

    def begin_destroy(self) -> None:
        self._caller.do(calls.BeginDestroyCq(self.handle))

    def destroyed(self, seconds: float) -> Outcome | None:
        """What ibv_destroy_cq returned, or None if it is still waiting after this time."""
        outcome: Outcome | None = self._caller.do(calls.AwaitDestroyCq(self.handle, seconds))
        return outcome

    def overran(self, seconds: float) -> Event | None:
        call = GetAsyncEvent(self.handle, self._context, (Event.CQ_ERR,), seconds)
        event: Event | None = self._caller.do(call)
        return event

    def checked(self, polled: Any, most: int) -> list[Completion]:
        if type(polled) is Overfilled:
            raise self._caller.session.failed(
                Check("poll.overfilled", Succeeds()),
                polled,
                f"ibv_poll_cq to fill at most {most} entries",
                f"it went past them and returned {polled.returned}",
            )
        return polled  # type: ignore[no-any-return]
