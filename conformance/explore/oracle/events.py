"""Completion events, between two bounds as in `race.arming`, and asynchronous events."""

from __future__ import annotations

from collections.abc import Sequence

from conformance.calls.conditions import Compare
from conformance.calls.cq import GetCqEvent
from conformance.calls.data import SEND_SOLICITED, CqEvent, Event
from conformance.calls.device import GetAsyncEvent
from conformance.explore.oracle.objection import Objection
from conformance.explore.oracle.state import Arm, Cq, Send
from conformance.explore.oracle.world import World

_SOME, _NONE = Compare("count", ">=", 1), Compare("count", "==", 0)


def arm(world: World, cq: Cq, solicited_only: bool) -> None:
    cq.arms.append(Arm(world.time, solicited_only))
    cq.unused_arms += 1
    is_empty = not any(qp.inbound or (qp.send_cq is cq and qp.sends) for qp in cq.qps)
    cq.silent_arms += solicited_only and is_empty and _is_unsolicited(cq)


def completed(world: World, cq: Cq, posted: int, failed: bool, messages: Sequence[Send]) -> None:
    """A completion has been polled that cannot have been added before the time `posted`."""
    earlier = [each for each in cq.arms if each.time < posted]
    if cq.event_owed or not earlier:
        return
    if not any(each.solicited_only for each in cq.arms):
        cq.event_owed = "cq.armed-fires"
    elif world.is_ib and not all(each.solicited_only for each in earlier):
        cq.event_owed = "cq.arm-upgrade"
    elif failed:
        cq.event_owed = "" if world.steers("error-is-silent") else "cq.error-is-solicited"
    elif messages and all(each.request.flags & SEND_SOLICITED for each in messages):
        cq.event_owed = "" if world.steers("solicited-is-silent") else "cq.solicited-fires"


def fetch(world: World, call: GetCqEvent, event: CqEvent | None) -> None:
    if event is None:
        for cq in world.cqs.values() if call.seconds >= world.traits.patience else ():
            if cq.channel == call.channel and cq.event_owed:
                words = "event.missing", "an event", "none came"
                raise Objection(cq.event_owed, *words, condition=_SOME)
        return
    if not (event.cq and event.has_its_context):
        words = "event.cq", "an event to name its CQ and that CQ's context", "it did not"
        right = Compare("has_its_context", "==", 1) if event.cq else Compare("cq", "!=", "")
        raise Objection("cq.event-names-its-cq", *words, condition=right)
    cq = world.cqs[event.cq]
    if not cq.unused_arms:
        words = "event.unexpected", "no more events than arms", "there was one more"
        raise Objection("cq.one-shot", *words)
    if cq.unused_arms <= cq.silent_arms and _is_unsolicited(cq):
        words = "event.unexpected", "no event for a solicited-only arm", "one came"
        raise Objection("cq.unsolicited-is-silent", *words)
    cq.unused_arms -= 1
    cq.silent_arms = min(cq.silent_arms, cq.unused_arms)
    cq.arms, cq.event_owed, cq.entry_owed = [], "", cq.is_untouched


def _is_unsolicited(cq: Cq) -> bool:
    """No completion so far can have been solicited, or have failed."""
    return all(qp.sound and not qp.solicited for qp in cq.qps)


def fetch_async(world: World, call: GetAsyncEvent, event: Event | None) -> None:
    rule, kind = "", ""
    if srq := world.srqs.get(call.element):
        rule = "recv.srq-events" * srq.limit_owed
        if event:
            if not srq.limit_arms:
                words = "async-event.unexpected", "one event for one limit", "another came"
                raise Objection("recv.srq-events", *words, condition=_NONE)
            srq.limit, srq.limit_arms, srq.limit_owed = 0, srq.limit_arms - 1, False
    elif qp := world.qps.get(call.element):
        rule, kind = qp.events_owed.get(call.kinds, ""), qp.kind
        if event:
            qp.events_owed.pop(call.kinds, None)
    if rule and not event and call.seconds >= world.traits.patience:
        expected = f"the event {' or '.join(each.name for each in call.kinds)}"
        raise Objection(rule, "async-event.missing", expected, "none came", kind, "", _SOME)
