"""From a run to an expectation file, and back."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from made_up import HOSTILE, KNOWN, case, results, save, varied

from conformance.config.providers import load_expectations
from conformance.render.draft import draft
from conformance.results.entries import Deviation
from conformance.results.expectations import explanation, unmatched
from conformance.rules import catalogue

ONE = "cq.one-shot/a/n=1"


def drafted(folder, *runs):
    file = folder / "draft.toml"
    file.write_bytes(draft(runs)[0].encode())
    return load_expectations(file, catalogue())


def test_a_draft_covers_the_new_failures_and_no_others(cli):
    made = varied()
    assert cli("draft", save(made, Path("run")), "--out", "site.toml").status == 0
    entries = load_expectations(Path("site.toml"), catalogue())
    assert [bool(explanation(each, entries)) for each in made.cases] == [
        each.surprise for each in made.cases
    ]
    first, entry = made.cases[0], entries[0]
    assert entry.covers(replace(first, message="Expected 0x1f bytes."))
    assert not entry.covers(replace(first, message="The guard bytes changed."))
    assert not entry.covers(replace(first, verdict="crash"))
    assert not entry.covers(
        case("inline.gather/pieces/api=post,n=1", "fail", message=first.message)
    )
    assert entry.applies("rxe", {"kernel": "6.12.99-1.el10", "rdma_core": "56.3"})
    assert not entry.applies("rxe", {**made.facts, "kernel": "6.13.0-rc1"})
    assert not entry.applies("siw", made.facts)


def test_a_draft_names_the_check_and_waives_only_its_model(tmp_path):
    check = {"name": "send.count", "expected": "one", "seen": "none came"}
    message = "Expected one, but none came. Then, in teardown, the case did not end."
    failure = case(ONE, "fail", message=message, evidence={"check": check})
    made = results(failure, facts={"model": "mlx5"})
    [entry] = drafted(tmp_path, made)
    assert entry.covers(failure)
    assert not entry.covers(replace(failure, evidence={"check": {**check, "name": "other"}}))
    assert entry.applies("rxe", {**made.facts, "kernel": "7.0"})
    assert not entry.applies("rxe", {**made.facts, "model": None})


def test_a_draft_overwrites_nothing(cli):
    Path("site.toml").write_text("mine")
    assert cli("draft", save(varied(), Path("run")), "--out", "site.toml").status == 2
    assert Path("site.toml").read_text() == "mine"


@settings(derandomize=True, deadline=None)
@given(st.text("ab1 .'\"\\[](*\n\t\x7f\u00e9", min_size=1, max_size=250))
@example(HOSTILE)
def test_any_message_is_covered_by_its_draft(tmp_path_factory, message):
    failure = case(ONE, "fail", message=message)
    assert explanation(failure, drafted(tmp_path_factory.getbasetemp(), results(failure)))


def test_a_failure_that_also_passed_is_intermittent(tmp_path):
    failed, passed = results(case(ONE, "fail")), results(case(ONE))
    soaked = results(case(ONE, "fail", round_verdicts={"fail": 1, "pass": 9}))
    elsewhere = results(case(ONE), facts={"kernel": "6.1.0"})
    pools = [failed, passed], [soaked], [failed, failed], [failed, elsewhere]
    marks = [drafted(tmp_path, *pool)[0].intermittent for pool in pools]
    assert marks == [True, True, False, False]


@pytest.mark.parametrize(
    ("cases", "reason"),
    [
        ([case(ONE, "fail", message="the event", known=KNOWN)], None),
        ([case(ONE)], None),  # stale instead
        ([case(ONE, "not-run")], None),
        ([case("post.batch/a")], None),
        ([case(ONE, "fail")], "its cases fail with another message or verdict"),
        ([case(ONE, "unsupported")], "its cases were unsupported"),
    ],
)
def test_entries_that_match_nothing(cases, reason):
    entry = Deviation("here", "why", rules=("cq.one-shot",), message=re.compile("event"))
    found = unmatched([entry], [entry], results(*cases))
    assert [each["reason"] for each in found] == ([reason] if reason else [])


def test_a_site_hears_of_its_entries_for_other_versions_but_not_other_providers():
    entries = [Deviation(name, "why", providers=(name,), cases=(ONE,)) for name in ("rxe", "siw")]
    assert [each["source"] for each in unmatched([], entries, results(case(ONE)))] == ["rxe"]
