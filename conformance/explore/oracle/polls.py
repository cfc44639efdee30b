"""Judging a poll: whose each completion is, and whether one that was owed has stayed away."""

from __future__ import annotations

from conformance.calls.conditions import AnyOf, Compare
from conformance.calls.cq import PollCq
from conformance.calls.data import Completion
from conformance.explore.oracle import events, receives, sends
from conformance.explore.oracle.objection import Objection
from conformance.explore.oracle.owed import owed
from conformance.explore.oracle.state import Cq, Qp, Recv, Send
from conformance.explore.oracle.world import World


def poll(world: World, call: PollCq, polled: list[Completion]) -> None:
    cq = world.cqs[call.cq]
    cq.polls.append(polled)
    least = call.most if call.least is None else call.least
    in_vain = call.seconds >= world.traits.patience and len(polled) < least
    debts = owed(world, cq, retries_too=True) if in_vain else []
    if cq.entry_owed and not polled:
        words = "event.before-entry", "an entry after the event", "the CQ was empty"
        raise Objection("cq.entry-before-event", *words, condition=Compare("count", ">=", 1))
    cq.entry_owed, cq.is_untouched = False, cq.is_untouched and not polled
    for entry, seen in enumerate(polled):
        try:
            _complete(world, cq, seen)
        except Objection as objection:
            if isinstance(wanted := objection.condition, Compare):
                # Another time, another request's completion may be in this place.
                others = Compare("count", "<", entry + 1), Compare("wr_id", "!=", seen.wr_id, entry)
                objection.condition = AnyOf((*others, wanted._replace(entry=entry)))
            raise
    world.completions += len(polled)
    for debt in owed(world, cq, retries_too=True) if debts else ():
        if any(debt[:2] == each[:2] for each in debts):
            words = f"{debt.queue}.count", f"a {debt.queue} completion", "none came"
            more = Compare("count", ">=", len(polled) + 1)
            raise Objection(debt.rule, *words, *debt.work.about, more)
    if len(polled) < call.most and any(qp.gone for qp in cq.qps):
        _forget_stale_entries(cq)


def _complete(world: World, cq: Cq, seen: Completion) -> None:
    work = world.work.get(seen.wr_id)
    if seen.status and seen.wr_id in world.failed_reads and world.steers("read-flushed-twice"):
        return world.failed_reads.remove(seen.wr_id)
    if work is None:
        rule, about = world.past.get(seen.wr_id, ("cq.poll-once", ("", "")))
        found = "one came all the same" if seen.wr_id in world.past else "one had another wr_id"
        expected = "completions only for requests that are outstanding"
        raise Objection(rule, "completion.stray", expected, found, *about)
    qp = _qp_of(work, seen)
    if qp is None or (qp.send_cq if isinstance(work, Send) else qp.recv_cq) is not cq:
        words = "a completion to be in its QP's CQ, and to name that QP", "it was not"
        raise Objection("cq.poll-once", "completion.qp_num", *words, *work.about)
    messages = []
    if isinstance(work, Send):
        sends.complete(world, work, seen)
    else:
        messages = receives.complete(world, work, qp, seen)
    posted = max(work.time, min((each.time for each in messages), default=0))
    events.completed(world, cq, posted, bool(seen.status), messages)


def _qp_of(work: Send | Recv, seen: Completion) -> Qp | None:
    qps = [work.qp] if isinstance(work, Send) else work.rq.qps
    return next((qp for qp in reversed(qps) if qp.number == seen.qp_num), None)


def _forget_stale_entries(cq: Cq) -> None:
    """The CQ has been seen empty, so QPs that are gone take up no more of its room."""
    cq.silent_arms = 0
    for qp in [each for each in cq.qps if each.gone]:
        cq.qps.remove(qp)
