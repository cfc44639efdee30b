"""Playing programs until one fails, and making a finding of that one."""

from __future__ import annotations

import gc
import re
import time
from collections import Counter
from typing import NamedTuple

from conformance.calls.cq import PollCq
from conformance.calls.data import ATOMICS
from conformance.calls.kinds import KINDS
from conformance.calls.record import Check, Log
from conformance.explore.claims import claims_of
from conformance.explore.generator import generate
from conformance.explore.oracle import Objection, Traits
from conformance.explore.player import Player
from conformance.explore.program import Program
from conformance.explore.shrinking import shrink
from conformance.explore.stage import Stage
from conformance.harness import probes
from conformance.harness.rig import Rig
from conformance.outcome import Record, Violation
from conformance.results.exploring import RULE, finding_id
from conformance.rules import catalogue

PROGRAMS = 8  # of a batch
# A shrinking program's waits are this many times the device's latency, within these bounds.
_LATENCIES, _SHORTEST_PATIENCE = 30, 0.05


class Failure(NamedTuple):
    rule: str
    params: dict[str, str]
    violation: Violation
    calls: int  # of verbs, after set-up

    @property
    def id(self) -> str:
        return finding_id(self.rule, self.params)


def explore(rig: Rig, programs: int) -> None:
    """Raises the Violation of the first that fails, so that a replay meets the same one."""
    # The oracle's state is cyclic, and holds many bytes in too few objects to prompt a collection.
    gc.collect()
    tally: Counter[str] = Counter()
    steered: Counter[str] = Counter()
    rig.record.measurements.update(explored=tally, steered=steered)
    for program in programs_of(rig, programs):
        stage, failure = play(rig, program, rig.timeout)
        verbs = _verbs_in(stage.rig.session.log[stage.set_up : stage.read])
        tally.update(programs=1, calls=verbs, completions=stage.world.completions)
        steered.update(stage.world.steered)
        if failure:
            raise _finding(rig, program, failure)
    if tally["completions"]:
        rig.session.passed("programs", None, None)


def programs_of(rig: Rig, number: int) -> list[Program]:
    return [generate(rig.random.getrandbits(64), claims_of(rig)) for _ in range(number)]


def short_patience(rig: Rig) -> float:
    return min(rig.timeout, max(_SHORTEST_PATIENCE, _LATENCIES * probes.latency(rig)))


def traits_of(rig: Rig, patience: float) -> Traits:
    claims, setting = claims_of(rig), rig.setting
    traits = Traits(
        claims.transport, patience, steerings=frozenset(setting.steerings), promises=claims.features
    )
    if set(ATOMICS) <= set(claims.ops.get("rc", ())) and "atomics" not in traits.steerings:
        word, reply = probes.atomic_order(rig)
        traits = traits._replace(word_order=word, reply_order=reply)
    return traits


def play(outer: Rig, program: Program, patience: float) -> tuple[Stage, Failure | None]:
    claims, traits = claims_of(outer), traits_of(outer, patience)
    rig = Rig(outer.setting, Record(), {}, outer.testbed)
    rig.is_case = False
    stage = Stage(rig, claims, traits)
    try:
        with rig:
            try:
                Player(stage).play(program)
            except Objection as objection:
                raise _violation(stage, objection) from objection
    except Violation as violation:
        cause = violation.__cause__
        params = {"check": violation.evidence["check"]["name"]}
        if isinstance(cause, Objection):
            if claims.transport not in catalogue()[cause.rule].binds:
                return stage, None  # the contract says nothing here, nor of what follows
            params.update({key: v for key, v in (("qp", cause.qp), ("op", cause.op)) if v})
        rule = cause.rule if isinstance(cause, Objection) else RULE
        calls = _verbs_in((violation.log or [])[stage.set_up :]) if stage.set_up else 0
        return stage, Failure(rule, params, violation, calls)
    return stage, None


def _violation(stage: Stage, objection: Objection) -> Violation:
    session = stage.rig.session
    del session.log[stage.read :]
    call, subject = session.log[-1]
    if objection.condition is None:
        subject = stage.world.cqs[call.cq].polls if isinstance(call, PollCq) else [subject]
    check = Check(objection.check, objection.condition)
    return session.failed(check, subject, objection.expected, objection.seen)


def _finding(rig: Rig, program: Program, failure: Failure) -> Violation:
    """Only the first of its kind in this process is shrunk: the journal keeps no second one."""
    seen = re.sub(r"\d+", "", failure.violation.evidence["check"]["seen"])
    if (kind := ("finding", failure.id, seen)) not in rig.testbed.found:
        rig.testbed.found[kind] = True
        program, failure = _shrunk(rig, program, failure)
    failure.violation.evidence.update(
        finding={"rule": failure.rule, "params": failure.params},
        program=program.lines(),
        calls=failure.calls,
    )
    return failure.violation


def _shrunk(rig: Rig, program: Program, failure: Failure) -> tuple[Program, Failure]:
    end = time.monotonic() + rig.setting.shrink_seconds
    patience = short_patience(rig)

    def same_failure(candidate: Program, patience: float) -> Failure | None:
        found = play(rig, candidate, patience)[1]
        return found if found and found.id == failure.id else None

    smallest = shrink(
        program, lambda each: bool(same_failure(each, patience)), lambda: time.monotonic() < end
    )
    # The short waits prove nothing, so the smaller program has to fail with the full ones too.
    for _ in range(3) if smallest != program else ():
        if confirmed := same_failure(smallest, rig.timeout):
            return smallest, confirmed
    return program, failure


def _verbs_in(log: Log) -> int:
    return sum(type(call) in KINDS and KINDS[type(call)].verb[:4] == "ibv_" for call, _ in log)
