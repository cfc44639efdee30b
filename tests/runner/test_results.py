"""Expectations, versions, soak rounds, the journal and the exit status."""

import errno
import json
import os
import re
from functools import reduce

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from conformance.render.case import describe
from conformance.results import journal
from conformance.results.data import plain
from conformance.results.entries import Deviation
from conformance.results.expectations import explanation, stale
from conformance.results.folder import FolderError, device_folder_name
from conformance.results.model import FAILURES, VERDICTS, CaseResult, DeviceResults, merge_rounds
from conformance.results.status import exit_status, unmet
from conformance.results.versions import VersionRange

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
KNOWN = {"cause": "why", "source": "here"}


def result(verdict, qp="rc", **more):
    return CaseResult(f"cq.one-shot/it/qp={qp}", "cq.one-shot", verdict, {"qp": qp}, **more)


@pytest.mark.parametrize(
    ("wanted", "version", "holds"),
    [
        (">=6.1, <6.13", "6.12.57+deb13-amd64", True),
        (">=6.1 <6.13", "6.13.0-rc1", False),
        (">=6.9", "6.12", True),
        ("<=6.12", "6.12.57", True),
        (">6.12", "6.12.57", False),
        ("6.1", "6.12.0", False),
        ("!=44", "1:44.0-2", False),
        (">=16.35.2000", "16.35.3006 (MT_0000000080)", True),
        (">=0", "unknown", False),
    ],
)
def test_version_ranges(wanted, version, holds):
    assert VersionRange.parse(wanted).holds(version) is holds


@seeded
@given(
    st.tuples(*[st.integers(0, 12)] * 3),
    st.tuples(*[st.integers(0, 12)] * 3),
    st.sampled_from(["", "-40-amd64", "+deb13", ".el9_4.x86_64", "~bpo12+1"]),
)
def test_versions_compare_as_numbers_whatever_the_suffix(version, bound, suffix):
    text, limit = ".".join(map(str, version)) + suffix, ".".join(map(str, bound))
    assert VersionRange.parse(f"<{limit}").holds(text) is (version < bound)
    assert VersionRange.parse(f">={limit}").holds(text) is (version >= bound)


def test_an_entry_covers_no_more_than_it_says():
    narrow = {"params": {"qp": ("rc",)}, "message": re.compile("no event")}
    entries = [Deviation("here", "why", rules=("cq.*",), cases=("*/it",), **narrow)]
    assert explanation(result("fail", message="saw no event"), entries) == KNOWN
    assert explanation(result("fail", message="wrong bytes"), entries) is None
    assert explanation(result("fail", "uc", message="no event"), entries) is None
    assert explanation(result("crash", message="no event"), entries) is None
    assert not entries[0].names("cq.one-shot/item", "cq.one-shot", {"qp": "rc"})
    assert not entries[0].names("cq.one-shot/it", "cq.one-shot", {})


def test_an_entry_applies_only_where_its_conditions_are_known_to_hold():
    conditions = {"versions": {"firmware": VersionRange.parse("<3")}, "traffic": ("looped back",)}
    entry = Deviation("here", "why", providers=("mlx4",), **conditions)
    facts = {"firmware": "2.42.5000", "traffic": "looped back"}
    assert entry.applies("mlx4", facts)
    assert not entry.applies("mlx5", facts)
    assert not entry.applies("mlx4", {**facts, "firmware": None})
    assert not entry.applies("mlx4", {**facts, "traffic": "crossed a link"})


@pytest.mark.parametrize(
    ("verdicts", "intermittent", "is_stale"),
    [
        (["pass", "unsupported"], False, True),
        (["pass"], True, False),
        (["pass", "fail"], False, False),
        (["pass", "not-run"], False, False),
        (["unsupported"], False, False),
    ],
)
def test_stale_entries(verdicts, intermittent, is_stale):
    entry = Deviation("here", "why", rules=("cq.one-shot",), intermittent=intermittent)
    assert bool(stale([entry], [result(verdict) for verdict in verdicts])) is is_stale


ENDINGS = st.sampled_from(
    [result(verdict) for verdict in VERDICTS if verdict != "not-run"]
    + [result(verdict, known=KNOWN) for verdict in FAILURES]
)


def status(cases, strict=False, complete=True):
    return exit_status([DeviceResults({}, {"complete": complete}, {}, cases)], strict)[0]


@seeded
@given(st.lists(ENDINGS, max_size=4), st.booleans(), st.booleans())
def test_the_exit_status(cases, strict, complete):
    verdicts = {case.verdict for case in cases}
    if any(case.verdict in FAILURES and (strict or not case.known) for case in cases):
        expected = 1
    elif (
        complete
        and "error" not in verdicts
        and (verdicts & {"pass", "fail"} or verdicts == {"observed"})
    ):
        expected = 0
    else:
        expected = 3
    assert status(cases, strict, complete) == expected


@seeded
@given(st.lists(ENDINGS, min_size=1, max_size=5))
def test_merging_rounds_never_hides_a_surprise_or_an_error(rounds):
    merged = reduce(merge_rounds, rounds, None)
    assert merged.rounds == sum(merged.round_verdicts.values()) == len(rounds)
    assert merged.surprise == any(each.surprise for each in rounds)
    if any(each.surprise or each.verdict == "error" for each in rounds):
        assert status([merged]) == status(rounds)


def test_an_area_is_met_by_one_judged_rule():
    cases = [result("observed"), CaseResult("post.batch/it", "post.batch", "inconclusive")]
    assert unmet(["cq", "cq.one-shot", "cq.poll-once", "post"], cases) == ["cq.poll-once", "post"]


def test_a_journal_is_never_opened_twice(tmp_path):
    first = journal.Journal(tmp_path / "rxe0", {}, {}, {})
    with pytest.raises(FolderError, match="earlier run"):
        journal.Journal(tmp_path / "rxe0", {}, {}, {})
    first.close(first.snapshot())


def test_a_full_disk_makes_the_run_unfinished_and_loses_no_result(tmp_path, monkeypatch):
    def full(_file, _data):
        raise OSError(errno.ENOSPC, "No space left on device")

    log = journal.Journal(tmp_path, {}, {}, {})
    log.select([result("not-run")])
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", full)
        log.add(result("pass"))
        log.flush()
    log.close(log.snapshot())

    written = json.loads((tmp_path / "results.json").read_text())
    assert written["counts"] == {"pass": 1}
    assert "No space left" in written["run"]["stopped"]


def test_the_journal_of_a_soak_stays_small_and_loses_no_round(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "COMPACT_BYTES", 2000)
    log = journal.Journal(tmp_path, {}, {}, {})
    log.select([result("not-run")])
    for number in range(1, 201):
        log.add(result("fail" if number == 7 else "pass", round=number))
    log.close(log.snapshot())

    text = (tmp_path / "journal.jsonl").read_text()
    folded, *later = [
        event["case"] for event in map(json.loads, text.splitlines()) if "case" in event
    ]
    assert len(text) < 3000
    assert (folded["verdict"], folded["round"], folded["rounds"] + len(later)) == ("fail", 7, 200)


@seeded
@given(st.sets(st.tuples(st.text("a./+%-2 \u00e9", min_size=1, max_size=3), st.integers(1, 2))))
def test_device_folders_are_distinct_and_harmless(ports):
    names = {device_folder_name(*port) for port in ports}
    assert len(names) == len(ports)
    assert all(re.fullmatch(r"[\w%][\w%.+-]*", name, re.ASCII) for name in names)


TEXTS = st.sampled_from(["", "a", "1", "two\nlines", "\x1b[2J", "\udcff", "\u202e"])
KEYS = st.integers(-2, 2) | TEXTS
ANYTHING = st.recursive(
    st.none() | st.integers() | st.floats() | TEXTS | st.binary(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=10,
)


@seeded
@given(ANYTHING)
def test_any_measurement_becomes_json_and_printable_text(value):
    data = plain({"value": value})
    assert json.loads(json.dumps(data, allow_nan=False)) == data
    assert re.sub("[\n\t]", "", describe(result("pass", measurements=data))).isprintable()
