"""Generating, shrinking, and what becomes of a finding."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from conformance.calls import text
from conformance.calls.cq import PollCq
from conformance.calls.data import Op, WcOpcode
from conformance.config.providers import load_providers
from conformance.explore import program as p
from conformance.explore import search
from conformance.explore.generator import generate
from conformance.explore.shrinking import shrink
from conformance.harness.replay import BROKEN, HELD, replay
from conformance.outcome import Violation
from conformance.results import exploring
from conformance.results.expectations import explanation
from conformance.results.history import read_history
from conformance.results.journal import Journal, recover
from conformance.results.model import CaseResult, merge_rounds
from conformance.rules import catalogue
from conformance.steerings import STEERINGS
from tests.explore.lazy_device import CLAIMS, LazyDevice, LazyTestbed, faultless

ROOT = Path(__file__).parents[2]
BATCH = "explore.programs/batch/number=1"
FINDING = "cq.fields/explored/check=send.byte_len,qp=rc,op=read"


def test_a_seed_gives_one_program_of_what_is_claimed():
    programs = [generate(seed, CLAIMS) for seed in range(200)]
    assert programs[:20] == [generate(seed, CLAIMS) for seed in range(20)]
    assert len(set(programs)) == 200
    shapes = {(c.qp, c.rq, c.cq) for each in programs for c in each.connections}
    assert shapes == {("rc", "own", "classic"), ("rc", "own", "batch")}
    posts = [a for each in programs for a in each.actions if isinstance(a, p.Post)]
    assert {work.op for each in posts for work in each.works} == set(CLAIMS.ops["rc"])


def has_a_fenced_read(program):
    posts = [action for action in program.actions if isinstance(action, p.Post)]
    return any(work.op is Op.READ and work.fence for each in posts for work in each.works)


def test_shrinking_leaves_only_what_matters():
    programs = filter(has_a_fenced_read, (generate(seed, CLAIMS) for seed in range(60)))
    smallest = [shrink(each, has_a_fenced_read, lambda: True) for each in programs]
    assert len(smallest) > 3
    for program in smallest:
        assert len(program.connections) == 1
        assert [action[1:] for action in program.actions] == [
            p.Post(0, (p.Work(Op.READ, fence=True),))[1:]
        ]


def test_shrinking_ends_with_its_time():
    program = generate(1, CLAIMS)
    assert shrink(program, lambda _: True, lambda: False) == program


def reads_have_no_length(call, answer):
    seen = answer()
    if not isinstance(call, PollCq):
        return seen
    return [s._replace(byte_len=0) if s.opcode == WcOpcode.RDMA_READ else s for s in seen]


def test_a_bug_becomes_a_small_finding_whose_record_tells_it_from_the_cure(monkeypatch):
    monkeypatch.setattr(search, "generate", lambda *given: faultless(generate(*given)))
    rig = LazyTestbed(reads_have_no_length).rig()
    rig.setting = replace(rig.setting, shrink_seconds=60)
    with pytest.raises(Violation) as caught, rig:
        search.explore(rig, 20)
    evidence = caught.value.evidence
    assert exploring.finding_id(**evidence["finding"]) == FINDING
    assert evidence["program"] == ["Connection(qp=rc)", "Post(end=0 works=[Work(op=read)])"]
    record = text.decode(evidence["record"])
    assert replay(record, LazyTestbed(reads_have_no_length)) == BROKEN
    assert replay(record, LazyTestbed()) == HELD


def failed_batch(number):
    about = {"rule": "cq.fields", "params": {"check": "send.byte_len", "qp": "rc", "op": "read"}}
    result = CaseResult(BATCH, exploring.RULE, "fail", message=f"Round {number}.", round=number)
    result.evidence, result.measurements = {"finding": about}, {"explored": {"programs": 3}}
    return exploring.split(result)


def test_equal_findings_are_kept_once_and_outlast_the_run(tmp_path):
    journal = Journal(tmp_path, {"name": "a"}, {"profile": "soak"}, {}, [failed_batch(0)[0]])
    for number in range(3):
        batch, finding = failed_batch(number)
        finding.known = {"cause": "c", "source": "s"} if number == 0 else None
        assert journal.found(finding) == (number < 2)
        journal.add(batch)
    journal.flush()
    resumed = Journal(tmp_path, {"name": "a"}, {}, {}, journal.selected, read_history(tmp_path))
    for results in journal.snapshot(), recover(tmp_path), resumed.snapshot():
        batch, finding = results.cases
        assert (finding.id, finding.message, finding.surprise) == (FINDING, "Round 1.", True)
        assert batch.measurements == {"explored": {"programs": 9}, "found": {FINDING: 3}}


def test_the_summary_says_how_often_it_steered():
    tallies = {"explored": {"programs": 2, "calls": 9}, "steered": {"atomics": 3}}
    one = CaseResult(BATCH, exploring.RULE, "pass", measurements=tallies, round=0)
    explored, steered = exploring.sentences([merge_rounds(one, one)])
    assert explored.startswith("Explored 4 programs with 18 calls")
    assert steered == "Steered round known deviations 6 times: atomics 6."


def test_every_steering_is_used_asked_for_and_documented():
    source = "".join(path.read_text() for path in ROOT.glob("conformance/explore/**/*.py"))
    deviations = [each for p in load_providers(catalogue()) for each in p.deviations]
    assert {name for each in deviations for name in each.steerings} == set(STEERINGS)
    assert {name for name in STEERINGS if f'"{name}"' not in source} == set()
    page = (ROOT / "docs/using/exploring.md").read_text()
    assert dict(re.findall(r"^\| `([\w-]+)` \| (.*) \|$", page, re.M)).items() >= STEERINGS.items()


def test_every_rule_that_the_oracle_names_exists():
    source = "".join(path.read_text() for path in ROOT.glob("conformance/explore/oracle/*.py"))
    named = set(re.findall(r'"((?:errors|inline|mw|recv|ud|visibility|cq)\.[a-z-]+)"', source))
    assert len(named) > 25
    assert named <= set(catalogue())


@pytest.mark.parametrize(("lost", "is_known"), [(8, True), (1, False)])
def test_only_a_result_that_is_missing_whole_is_rxes_known_one(monkeypatch, lost, is_known):
    def step(device, name, correct=LazyDevice._step):
        sinks = [part for request, _ in device.waiting[name][:1] for part in request.gather]
        before, went_on = device._read(sinks), correct(device, name)
        device._write(sinks, before[:lost] + device._read(sinks)[lost:])
        return went_on

    monkeypatch.setattr(LazyDevice, "_step", step)
    program = p.Program((p.Connection(),), (p.Post(0, (p.Work(Op.READ),)),))
    failure = search.play(LazyTestbed().rig(), program, 10)[1]
    result = CaseResult(failure.id, failure.rule, "fail", failure.params, str(failure.violation))
    result.evidence = failure.violation.evidence
    (rxe,) = (each for each in load_providers(catalogue()) if each.name == "rxe")
    assert bool(explanation(result, rxe.deviations)) == is_known
