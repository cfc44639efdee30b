"""What the child does: it runs a case, or checks that the device still works."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from conformance import outcome
from conformance.calls import trace
from conformance.plugin import internals
from conformance.plugin.collect import GIVEN, JOB, Job, ready_arguments
from conformance.plugin.plan import Plan
from conformance.plugin.verdicts import flatten, judge
from conformance.results.model import CaseResult
from conformance.rules import catalogue

if TYPE_CHECKING:
    from conformance.verbs.usage import Meter


class RunCase(NamedTuple):
    item: int
    following: int | None
    round: int
    trace: Path | None = None  # where each call is written before it is made


class Reduce(NamedTuple):
    """Answered with evidence, any number of times, and then with None."""

    item: int
    round: int
    result: CaseResult
    seconds: float


class CheckDevice(NamedTuple):
    """Answered with what is wrong, or None."""

    item: int


class Reply(NamedTuple):
    result: CaseResult
    final: bool  # False: teardown is still to come
    peer_lost: bool = False


class Server:
    """One for each child, and so for one port."""

    def __init__(self, plan: Plan, items: Sequence[pytest.Item], shares_port: bool) -> None:
        self._plan, self._items, self._shares_port = plan, items, shares_port
        self._meter: Meter | None = None

    def serve(self, request: RunCase | Reduce | CheckDevice) -> Iterator[object]:
        if isinstance(request, RunCase):
            with trace.writing_to(request.trace, durably=self._plan.options.trace):
                yield from self._run(request)
            return
        job = self._items[request.item].stash[JOB]
        if isinstance(request, Reduce):
            from conformance.plugin.reducing import reduce

            setting = self._plan.setting(job.target, job.case, request.round)
            yield from reduce(request.result, setting, job.target.facts, request.seconds)
            yield None
            return
        from conformance.harness.health import trouble

        found = trouble(self._plan.setting(job.target, job.case, 0))
        if self._meter:
            self._meter.begin()
        yield found

    def _meter_for(self, job: Job) -> Meter:
        if self._meter is None:
            from conformance.verbs.usage import Meter

            self._meter = Meter(job.target.port)
            self._meter.begin()
        elif self._shares_port:  # otherwise the last case's end is this one's beginning
            self._meter.begin()
        return self._meter

    def _run(self, request: RunCase) -> Iterator[Reply]:
        """Bypasses pytest's reporting, which would take the repr of verbs objects."""
        item: Any = self._items[request.item]
        job: Job = item.stash[JOB]
        record = outcome.Record()
        item.stash[GIVEN] = (self._plan.setting(job.target, job.case, request.round), record)
        problems: list[BaseException] = []
        me = os.getpid()
        meter = self._meter_for(job)

        def reply(final: bool) -> Reply:
            rule = catalogue()[job.case.rule]
            result = judge(job.case, rule, job.target.port.transport, record, problems)
            lost = any(isinstance(each, outcome.PeerLost) for each in flatten(problems))
            return Reply(result, final, lost)

        try:
            internals.prepare(item)
            item.funcargs.update(ready_arguments(item))
            internals.set_up(item)
            item.runtest()
        except BaseException as problem:
            problems.append(problem)
        if os.getpid() != me:  # a process that the case forked must not tear its objects down
            os._exit(1)
        if problems:
            yield reply(final=False)
        try:
            # The session's fixtures live as long as this process.
            following = request.following
            keeping = item.session if following is None else self._items[following]
            internals.tear_down(item.session, keeping)
        except BaseException as problem:
            problems.append(problem)
        last = reply(final=True)
        # Verbs objects that die with these references must do so within this case.
        problems.clear()
        internals.forget_arguments(item)
        del item.stash[GIVEN]
        last.result.evidence.update(meter.end())
        yield last
