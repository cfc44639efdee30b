"""The model of arming admits legal logic, and names the rule that faulty logic breaks."""

import random
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conformance.race import arming
from conformance.race.arming import ARM, ARM_SOLICITED, COMPLETE, FAIL, FETCH, POLL, Model

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)


class Notifier:
    """The plainest legal logic: an arm waits for the next completion that it covers."""

    def __init__(self):
        self.level, self.events, self.entries = None, 0, []

    def arm(self, kind):
        self.level = ARM if ARM in (kind, self.level) else kind

    def covers(self, entry):
        return self.level == ARM or (self.level == ARM_SOLICITED and entry != COMPLETE)

    def fire(self):
        self.level, self.events = None, self.events + 1

    def complete(self, entry):
        self.entries.append(entry)
        if self.covers(entry):
            self.fire()


class FiresForBacklog(Notifier):
    def arm(self, kind):
        super().arm(kind)
        if any(self.covers(entry) for entry in self.entries):
            self.fire()


class IgnoresArmsUntilTheFetch(FiresForBacklog):
    def arm(self, kind):
        if not self.events:
            super().arm(kind)


class CountsArms(Notifier):
    spare = 0

    def arm(self, kind):
        self.spare += self.level == ARM and kind == ARM
        super().arm(kind)

    def fire(self):
        super().fire()
        if self.spare:
            self.spare, self.level = self.spare - 1, ARM


class LastArmWins(Notifier):
    def arm(self, kind):
        self.level = kind


class StaysArmed(Notifier):
    def fire(self):
        self.events += 1


class IgnoresErrors(Notifier):
    def covers(self, entry):
        return super().covers(entry) and (self.level == ARM or entry != FAIL)


class IgnoresTheSolicitedBit(Notifier):
    def covers(self, entry):
        return super().covers(entry) and (self.level == ARM or entry == FAIL)


class TreatsEveryArmAsAny(Notifier):
    def arm(self, kind):
        self.level = ARM


class DeafWithBacklog(Notifier):
    def arm(self, kind):
        if not self.entries or kind != ARM or self.level:
            super().arm(kind)


class FiresOnArming(Notifier):
    def arm(self, kind):
        self.fire()


def broken_rules(notifier, steps, upgrades=True, late=lambda: False):
    model, breaches = Model(upgrades), []
    for step in (*steps, FETCH, POLL, FETCH):
        if step in arming.ARMS:
            notifier.arm(step)
            model.arm(step)
        elif step in arming.COMPLETIONS:
            notifier.complete(step)
            model.complete(step)
        elif step == POLL:
            breaches.append(model.polled(len(notifier.entries), len(notifier.entries)))
            notifier.entries.clear()
        elif notifier.events and (model.owed or not late()):
            notifier.events -= 1
            breaches.append(model.fetched())
        else:
            breaches.append(model.nothing_fetched())
    return [breach.rule for breach in breaches if breach]


LEGAL = (Notifier, FiresForBacklog, IgnoresArmsUntilTheFetch, CountsArms)


@pytest.mark.parametrize("kind", LEGAL)
def test_legal_logic_passes_every_short_sequence(kind):
    assert [steps for steps in arming.short_sequences(5) if broken_rules(kind(), steps)] == []


@seeded
@given(st.sampled_from(LEGAL), st.lists(st.sampled_from(arming.STEPS), max_size=60), st.integers())
def test_legal_logic_passes_long_sequences_with_late_events(kind, steps, seed):
    source = random.Random(seed)
    assert broken_rules(kind(), steps, late=lambda: source.random() < 0.5) == []
    assert broken_rules(kind(), arming.long_sequence(source, 60)) == []


def test_a_downgrade_is_legal_where_arms_need_not_add_up():
    for steps in arming.short_sequences(5):
        assert broken_rules(LastArmWins(), steps, upgrades=False) == []


FAULTY = [
    (LastArmWins, "cq.arm-upgrade", (ARM, ARM_SOLICITED, COMPLETE)),
    (StaysArmed, "cq.one-shot", (ARM, COMPLETE, COMPLETE)),
    (IgnoresErrors, "cq.error-is-solicited", (ARM_SOLICITED, FAIL)),
    (IgnoresTheSolicitedBit, "cq.solicited-fires", (ARM_SOLICITED, arming.COMPLETE_SOLICITED)),
    (TreatsEveryArmAsAny, "cq.unsolicited-is-silent", (ARM_SOLICITED, COMPLETE)),
    (DeafWithBacklog, "cq.armed-fires", (COMPLETE, ARM, COMPLETE)),
    (FiresOnArming, "cq.entry-before-event", (ARM,)),
]


@pytest.mark.parametrize(("kind", "rule"), [(kind, rule) for kind, rule, _ in FAULTY])
def test_faulty_logic_is_caught_by_the_long_sequence_of_any_seed(kind, rule):
    sequences = {seed: arming.long_sequence(random.Random(seed), 60) for seed in range(300)}
    assert [seed for seed in sequences if rule not in broken_rules(kind(), sequences[seed])] == []


@pytest.mark.parametrize(("kind", "rule", "shortest"), FAULTY)
def test_faulty_logic_is_caught_first_by_its_shortest_sequence(kind, rule, shortest):
    caught = (steps for steps in arming.short_sequences(4) if rule in broken_rules(kind(), steps))
    assert next(caught) == shortest


@pytest.mark.parametrize("kind", [IgnoresErrors, IgnoresTheSolicitedBit, LastArmWins])
def test_one_fault_is_blamed_on_one_rule(kind):
    blamed = {rule for steps in arming.short_sequences(4) for rule in broken_rules(kind(), steps)}
    assert len(blamed) == 1


def test_missing_entries_are_breaches():
    model = Model(upgrades=True)
    model.arm(ARM)
    model.complete(COMPLETE)
    assert model.fetched() is None
    assert model.polled(at_once=0, in_all=1).rule == "cq.entry-before-event"
    model.complete(COMPLETE)
    assert model.polled(at_once=2, in_all=2).rule == "cq.poll-once"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnknownMarkWarning")
def test_each_round_of_a_soak_plays_the_short_sequences_afresh(monkeypatch):
    from conformance.suites.cq import test_model as cases

    played, found = [], {}

    def play(rig, cq, longest):
        played.append(SimpleNamespace(reported=set()))
        return played[-1]

    def once(key, find):
        return found[key] if key in found else found.setdefault(key, find(rig))

    monkeypatch.setattr(cases, "play_all_short", play)
    rig = SimpleNamespace(testbed=SimpleNamespace(found=found), once=once)
    for _ in range(3):
        for rule in cases.RULES:
            cases.short_sequences_for(rig, rule, "classic", 3)
    assert [player.reported for player in played] == [set(cases.RULES)] * 3
