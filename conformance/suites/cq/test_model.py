"""The device against the model of arming: on all short sequences, and on long seeded ones.

Each rule has its own case, which reports only the breaches of that rule.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import pytest

from conformance.calls.data import Receive, State
from conformance.harness.checks import violation
from conformance.harness.rig import Rig
from conformance.outcome import Inconclusive, Missed, Unsupported, Violation
from conformance.race import arming
from conformance.race.arming import Breach, Model
from conformance.suites.cq.watch import EVENT_CQS, Watch
from conformance.suites.declare import rule

MUST_FIRE = ("cq.armed-fires", "cq.solicited-fires", "cq.error-is-solicited", "cq.arm-upgrade")
MUST_NOT_FIRE = ("cq.one-shot", "cq.unsolicited-is-silent", "cq.entry-before-event")
RULES = (*MUST_FIRE, *MUST_NOT_FIRE, "cq.poll-once")


class Finding(NamedTuple):
    steps: tuple[str, ...]
    violation: Violation


class Player:
    """Plays sequences, each on a new CQ, and keeps the first finding under each rule."""

    def __init__(self, rig: Rig, cq: str, awaited: Collection[str]) -> None:
        """Only events that are owed under the `awaited` rules are given a generous wait."""
        self._rig, self._awaited = rig, awaited
        self._base = rig.unconnected(cq=cq)  # lends its open devices, which saves time
        self.found: dict[str, Finding] = {}
        self._latest: list[object] = []  # the results of the latest fetch or poll
        self.owed: set[str | None] = set()
        self.reported: set[str] = set()  # the rules that have had their verdict from it
        self.played = self.events = 0

    def play(self, steps: Sequence[str]) -> None:
        if arming.FAIL in steps and not self._rig.once("flushes", flushes):
            steps = [step for step in steps if step != arming.FAIL]
        with self._rig.scratch() as rig:
            room = len(steps) + 1
            watch = Watch(rig, beside=self._base, one_cq=True, recv_depth=room, cq_size=2 * room)
            model, done = Model(upgrades=rig.is_ib), []
            for step in (*steps, arming.FETCH, arming.POLL):
                done.append(step)
                self._note(done, self._step(watch, model, step))
            for _ in range(room):  # any event that is left must be explained too
                self._latest = [watch.owner.channel.fetch(0)]
                if self._latest == [None]:
                    break
                done.append(arming.FETCH)
                self._note(done, model.fetched())
        self._base.recycle()
        self.played += 1

    def _note(self, steps: list[str], breach: Breach | None) -> None:
        if breach and breach.rule not in self.found:
            expected = f"{breach.expected} after [{', '.join(steps)}]"
            found = violation(expected, breach.seen, breach.check, self._latest, steps=tuple(steps))
            self.found[breach.rule] = Finding(tuple(steps), found)

    def _step(self, watch: Watch, model: Model, step: str) -> Breach | None:
        rig = watch.rig
        if step == arming.POLL:
            at_once = watch.cq.poll(model.queued + 1)
            later = watch.cq.wait(model.queued - len(at_once), rig.short_timeout)
            self._latest = [at_once]
            return model.polled(len(at_once), len(at_once) + len(later))
        if step == arming.FETCH:
            self.owed.add(model.owed)
            generous = model.owed in self._awaited and model.owed not in self.found
            event = watch.owner.channel.fetch(
                rig.short_timeout if generous else rig.settle_time / 2
            )
            self._latest = [event]
            self.events += event is not None
            return model.nothing_fetched() if event is None else model.fetched()
        if step in arming.ARMS:
            watch.cq.arm(solicited_only=step == arming.ARM_SOLICITED)
            model.arm(step)
            return None
        if step == arming.FAIL:
            flush_a_receive(watch)
        else:
            watch.complete(size=8, solicited=step == arming.COMPLETE_SOLICITED)
        model.complete(step)
        return None


def flush_a_receive(watch: Watch) -> None:
    """On a QP of its own that shares the CQ, so that the connection lives on."""
    rig, pair = watch.rig, watch.pair
    spec = pair.spec._replace(send_depth=1, recv_depth=1)
    spare = rig.open("spare", rig.there, spec, pair.target, ("cq",))
    spare.state.initialise()
    spare.rq.post(Receive(rig.new_id(), spare.memory.pieces([8])))
    spare.state.move_to(State.ERR)


def flushes(rig: Rig) -> bool:
    watch = Watch(rig)
    try:
        flush_a_receive(watch)
    except Violation:
        return False
    return len(watch.cq.wait(1, rig.short_timeout)) == 1


def shortened(rig: Rig, cq: str, rule_id: str, finding: Finding) -> Finding:
    """The shortest ending of the sequence that breaks the same rule on a new CQ."""
    for length in (*range(2, 8), 12, 20, 32):
        if length < len(finding.steps):
            hasty = Player(rig, cq, awaited=())
            hasty.play(finding.steps[-length:])
            if rule_id in hasty.found:
                careful = Player(rig, cq, awaited=[rule_id])
                careful.play(hasty.found[rule_id].steps)
                if rule_id in careful.found:
                    return careful.found[rule_id]
    return finding


def play_all_short(rig: Rig, cq: str, longest: int) -> Player:
    player = Player(rig, cq, awaited=MUST_FIRE)
    for steps in arming.short_sequences(longest):
        player.play(steps)
    return player


def short_sequences_for(rig: Rig, rule_id: str, cq: str, longest: int) -> Player:
    """One playing serves each rule once. So every round of a soak plays them afresh."""
    key = "arming", cq, longest
    if key in rig.testbed.found and rule_id in rig.testbed.found[key].reported:
        del rig.testbed.found[key]
    player = rig.once(key, lambda own: play_all_short(own, cq, longest))
    player.reported.add(rule_id)
    return player


def require_binding(rig: Rig, rule_id: str) -> None:
    if rule_id == "cq.arm-upgrade" and not rig.is_ib:
        raise Unsupported("The model makes no demand of mixed arms on this transport.")


def declare(rule_id: str) -> None:
    def short(rig: Rig, cq: str) -> None:
        require_binding(rig, rule_id)
        longest = rig.count(3, 4 if cq == "classic" else 3)
        player = short_sequences_for(rig, rule_id, cq, longest)
        if rule_id in player.found:
            raise player.found[rule_id].violation
        if rule_id in MUST_FIRE and rule_id not in player.owed:
            raise Inconclusive("No sequence that the device can play makes this rule apply.")
        if rule_id in MUST_NOT_FIRE and not player.events:
            raise Inconclusive("The sequences raised no event at all.")
        rig.session.passed("arming.model", None, None)
        rig.control(f"All {player.played} distinct sequences of up to {longest} steps were played.")

    def long(rig: Rig, cq: str) -> None:
        require_binding(rig, rule_id)
        player = Player(rig, cq, awaited=[rule_id])
        for _ in range(rig.count(1, 3)):
            player.play(arming.long_sequence(rig.random, rig.count(60, 120)))
            if rule_id in player.found:
                raise shortened(rig, cq, rule_id, player.found[rule_id]).violation
        if rule_id in MUST_FIRE and rule_id not in player.owed:
            raise Missed("The seeded sequences never made this rule apply.")
        if not player.events:
            raise Missed("The seeded sequences raised no event at all.")
        rig.control(f"The sequences raised {player.events} events, and the model admits each.")

    for kind, function in ("short", short), ("long", long):
        function.__name__ = f"test_{kind}_sequences_of_{rule_id[3:].replace('-', '_')}"
        case = pytest.mark.rdma_timeout(600)(function)
        globals()[function.__name__] = rule(rule_id, cq=EVENT_CQS, quick={"cq": "classic"})(case)


for each in RULES:
    declare(each)
