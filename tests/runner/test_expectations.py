"""Expectations cover what they say and no more, and a feature that disappears is a surprise."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runner_sandbox import port

from conformance.config.providers import load_expectations
from conformance.plugin.inventory import all_cases
from conformance.plugin.selection import check_reach
from conformance.results import patterns
from conformance.results.entries import CaseIndex, Entry
from conformance.results.expectations import Expectations
from conformance.results.model import CaseResult, DeviceResults
from conformance.rules import catalogue

seeded = settings(derandomize=True, database=None, deadline=None)
ENTRY = '[[deviation]]\nrule = "inline.gather"\ncause = "why"\n'
PROVIDER = 'name = "fake"\ndrivers = ["fake"]\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "site.toml").write_text(text)
        return load_expectations(tmp_path / "site.toml", catalogue())

    return load


def failure(seen, check=None, after=""):
    evidence = {"check": {"name": check, "expected": "it", "seen": seen}} if check else {}
    message = f"Expected it, but {seen}.{after}"
    return CaseResult("inline.gather/a", "inline.gather", "fail", {}, message, evidence=evidence)


def test_an_entry_matches_a_check_and_what_it_saw(load):
    [entry] = load(ENTRY + "check = ['receive.byte_len', 'bytes.*']\nseen = '^it was 0$'")
    assert entry.covers(failure("it was 0", "receive.byte_len"))
    assert entry.covers(failure("it was 0", "bytes.written-range"))
    assert not entry.covers(failure("it was 0", "receive.immediate"))
    assert not entry.covers(failure("it was 01", "receive.byte_len"))


def test_without_check_data_the_sentence_decides(load):
    entry, by_name = load(f"{ENTRY}check = 'a'\nseen = '^it was 0$'\n{ENTRY}check = 'a'")
    assert entry.covers(failure("it was 0", after=" The request: 2-byte SEND."))
    assert not entry.covers(failure("it was 7"))
    assert not by_name.covers(failure("it was 0"))


def test_a_known_failure_does_not_hide_a_crash_in_its_teardown(load):
    crashed = failure("none came", after=" Then, in teardown, the process was killed by SIGSEGV.")
    plain, knowing = load(f"{ENTRY}{ENTRY}verdict = ['fail', 'crash']")
    assert (plain.covers(crashed), knowing.covers(crashed)) == (False, True)


@pytest.mark.parametrize(
    ("kernel", "build", "waived"),
    [
        *((each, "", True) for each in ("5.15.200", "6.1.119", "6.2.0", "6.6.63-1.el9", "6.12.99")),
        *((each, "", False) for each in ("6.1.120", "6.6.70", "6.13.0-rc1", "7.0", "unknown")),
        ("6.1.0-27-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.115-1 (2024-11-01)", True),
        ("6.1.0-40-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.153-1 (2025-09-20)", False),
    ],
)
def test_a_backported_fix_ends_the_waiver_on_its_branch(load, kernel, build, waived):
    entries = Expectations(load(ENTRY + "fixed_in.kernel = ['6.1.120', '6.6.64', '6.13']"))
    assert bool(entries.deviations("rxe", {"kernel": kernel}, build)) is waived


def test_a_branch_of_rdma_core_is_its_first_number(load):
    [entry] = load(ENTRY + "fixed_in = { rdma_core = ['56.2', 59] }")
    waived = [
        v for v in ("55.9", "56.1", "56.2", "58.0", "59.0") if entry.applies("", {"rdma_core": v})
    ]
    assert waived == ["55.9", "56.1", "58.0"]


def test_an_entry_for_a_model_waives_no_hardware(load):
    for_model, for_hardware = load(f"{ENTRY}model = 'mlx5'\n{ENTRY}model = 'none'")
    assert [for_model.applies("mlx5", facts) for facts in ({"model": "mlx5"}, {})] == [True, False]
    assert [for_hardware.applies("mlx5", f) for f in ({"model": "mlx5"}, {})] == [False, True]


FAILS = '@must\ndef test_it(): raise Violation("Wrong.")\n@must\ndef test_other(): pass'


def test_an_expired_entry_covers_nothing_and_says_so(sandbox):
    sandbox.cases(FAILS)
    sandbox.write("old.toml", ENTRY + "expires = 2020-01-31")
    sandbox.write("new.toml", ENTRY + "expires = '2999-01-31'\nowner = 'the fabric team'")
    done = sandbox.run("--expect", "old.toml")
    assert done.returncode == 1 and "deviation 1: it expired on 2020-01-31" in done.stdout
    done = sandbox.run("--expect", "new.toml", "--resume")
    assert done.returncode == 0 and "owner: the fabric team, expires: 2999-01-31" in done.stdout


def test_the_builtin_deviations_can_be_left_out(sandbox):
    sandbox.cases(FAILS)
    sandbox.write("providers/fake.toml", PROVIDER + ENTRY)
    assert sandbox.run().returncode == 0
    assert "1 new failure" in sandbox.cli("report", "out", "--no-builtin-deviations").stdout
    assert sandbox.cli("run", "--out", "bare", "--no-builtin-deviations").returncode == 1


def test_diff_and_report_take_expectations(sandbox):
    sandbox.cases(FAILS.replace('raise Violation("Wrong.")', "pass"))
    sandbox.cli("run", "--out", "old")
    sandbox.cases(FAILS)
    sandbox.run()
    stored = sandbox.results()
    sandbox.write("site.toml", ENTRY + "message = 'Wrong'")
    sandbox.write("other.toml", ENTRY + "message = 'Late'")
    assert sandbox.cli("diff", "old", "out", "--expect", "other.toml").returncode == 1
    done = sandbox.cli("diff", "old", "out", "--expect", "site.toml")
    assert done.returncode == 0 and "expected by site.toml, deviation 1" in done.stdout
    done = sandbox.cli("report", "out", "--since", "old", "--expect", "site.toml")
    assert "no new failure, 1 known" in done.stdout
    assert "No regression" in (sandbox.root / "out/fake0/summary.md").read_text()
    assert sandbox.results() == stored


def test_a_missing_feature_is_a_surprise_on_a_first_run(sandbox):
    sandbox.cases("""
        @must
        @rows("own", "srq", key="rq")
        def test_it(rq):
            if rq == "srq":
                raise Unsupported("max_srq is 0.", feature="srq")
    """)
    sandbox.write(
        "providers/fake.toml", PROVIDER + "[[feature]]\nname = ['srq', 'uc']\nkernel = '>=6'"
    )
    done = sandbox.run("--no-builtin-deviations")
    assert done.returncode == 1 and "1 missing feature: srq" in done.stdout
    assert sandbox.results()["missing_features"][0]["reason"] == "max_srq is 0."
    assert "<failure" in (sandbox.root / "out/fake0/junit.xml").read_text()
    assert "it lacks srq" in sandbox.cli("report", "out").stdout

    sandbox.write("site.toml", "[[feature]]\nname = 'srq'\nabsent = true\ncause = 'A VF.'")
    assert sandbox.run("--resume", "--expect", "site.toml").returncode == 0
    sandbox.host(port(), facts={"kernel": "5.10.0"})
    assert sandbox.cli("run", "--out", "older").returncode == 0


@pytest.mark.parametrize(
    ("peer", "qp", "missing"),
    [
        (None, "rc", True),
        (None, "uc", False),
        ({"driver": "rxe", "kernel": "6.1"}, "rc", True),
        ({"driver": "rxe", "kernel": "5.10"}, "rc", False),
        ({"driver": "mlx4", "kernel": "6.1"}, "rc", False),
    ],
)
def test_a_feature_is_owed_only_in_its_rows_and_if_both_ends_have_it(load, peer, qp, missing):
    entries = load("[[feature]]\nname = 'wr-api'\nkernel = '>=6'\nparams.qp = 'rc'")
    case = CaseResult(
        "a.b/c", "a.b", "unsupported", {"qp": qp}, evidence={"missing_feature": "wr-api"}
    )
    facts = {"driver": "rxe", "kernel": "6.12", "peer": peer}
    results = Expectations(entries).reviewed(DeviceResults({"provider": "rxe"}, {}, facts, [case]))
    assert bool(results.missing_features) is missing


GLOBS = st.text("ab/*?[]", min_size=1, max_size=4)
NAMES = st.text("aAb/[", min_size=1, max_size=4)


@seeded
@given(GLOBS, NAMES)
def test_the_short_cuts_of_globs_change_no_match(glob, name):
    slow = any(patterns.fnmatchcase(name.lower(), each) for each in (glob, f"{glob}/*"))
    assert patterns.matches(glob, name) == (slow or glob == name.lower())


@seeded
@given(st.lists(st.tuples(NAMES, NAMES, NAMES), max_size=9), *[st.lists(GLOBS, max_size=2)] * 3)
def test_the_index_finds_the_cases_that_an_entry_names(rows, ids, rules, values):
    cases = [CaseResult(name, rule, "pass", {"Q-p": value}) for name, rule, value in rows]
    entry = Entry(
        "", cases=tuple(ids), rules=tuple(rules), params={"q_p": values} if values else {}
    )
    named = {n for n, case in enumerate(cases) if entry.names(case.id, case.rule, case.params)}
    assert CaseIndex(cases).named_by(entry) == named


def test_thousands_of_entries_are_not_each_tried_on_every_case(load, monkeypatch):
    cases, tries, matches = all_cases()[:2000], [], patterns.matches
    monkeypatch.setattr(patterns, "matches", lambda *pair: tries.append(1) or matches(*pair))
    monkeypatch.setattr(Entry, "names", None)
    entries = load("".join(f"[[deviation]]\ncase = '{case.id}'\ncause = 'x'\n" for case in cases))
    check_reach(entries)
    results = DeviceResults({"provider": "x"}, {}, {}, [case.result("pass") for case in cases])
    assert len(Expectations(entries).reviewed(results).stale_expectations) == len(cases)
    assert len(tries) < 10 * len(cases)
