"""Every way in which a case can end, in one run on two transports."""

import html
import json
import re
import shlex

import pytest
from runner_sandbox import port

MARKUP = "<img src=x onerror=alert(1)>\x1b[2J"
CASES = f"""
    ib_only = rule("recv.rnr-retry")
    observe = rule("recv.none-posted")
    claimed = rule("visibility.claimed-order")
    must = rule("recv.ready-on-return")

    class Touchy:
        def __repr__(self): ctypes.string_at(0)

    @pytest.fixture
    def touchy(): return Touchy()

    def fixture(before=None, after=None):
        @pytest.fixture
        def made(record):
            if before: before()
            yield
            record.evidence["calls"] = ["post_send"]
            if after: after()
        return made

    def throw(error):
        def thrower(): raise error
        return thrower

    closing = fixture()
    refusing = fixture(before=throw(Unsupported("no atomics")))
    violating = fixture(after=throw(Violation("destroy failed")))
    erring = fixture(after=throw(OSError("close failed")))
    crashing = fixture(after=lambda: ctypes.string_at(0))

    @must
    def test_clean(record, closing):
        record.controls.append("the control fired")
        record.measurements["delays"] = {{0: 3, 10: 30}}
        record.measurements["odd"] = [float("nan"), b"\\x01", Touchy()]
    @must
    def test_violation(closing, touchy): raise Violation({MARKUP!r}, first=b"ab", qp=touchy)
    @must
    def test_bare_assert(touchy): assert touchy == 1
    @must
    def test_inconclusive(): raise Inconclusive("never held")
    @must
    def test_environment(): raise SetupError("No route. Add one.")
    @must
    def test_bug(touchy): raise KeyError("oops")
    @must
    def test_quits(): raise SystemExit(0)
    @must
    def test_setup_unsupported(refusing): raise Violation("unreachable")
    @must
    def test_teardown_violation(violating): pass
    @must
    def test_teardown_error(erring): pass
    @must
    def test_teardown_both(erring, violating): pass
    @must
    def test_unsupported_then_error(erring): raise Unsupported("no")
    @must
    def test_fail_then_error(erring): raise Violation("wrong bytes")
    @must
    def test_fail_then_crash(crashing): raise Violation("wrong bytes.")
    @must
    def test_teardown_crash(crashing): pass
    @must
    @pytest.mark.rdma_disruptive
    def test_disruptive(): raise Violation("unreachable")
    @ib_only
    def test_ib_holds(): pass
    @ib_only
    def test_ib_broken(): raise Violation("retried early")
    @ib_only
    @rows("uc", key="qp")
    def test_other_qp(qp): raise Violation("dropped")
    @observe
    def test_value(record): record.observed = "dropped"
    @observe
    def test_no_value(): pass
    @observe
    def test_observation_broke(): raise Violation("no completion")
"""
CLAIMED = """
    pytestmark = rule("visibility.claimed-order")

    def test_unclaimed(): raise Violation("out of order")
    def test_claimed(record): record.binding = True
    def test_claimed_broken(record):
        record.binding = True
        raise Violation("out of order")
"""
EVERYWHERE = {
    "clean": "pass",
    "violation": "fail",
    "bare_assert": "error",
    "inconclusive": "inconclusive",
    "environment": "error",
    "bug": "error",
    "quits": "error",
    "setup_unsupported": "unsupported",
    "teardown_violation": "fail",
    "teardown_error": "error",
    "teardown_both": "fail",
    "unsupported_then_error": "error",
    "fail_then_error": "fail",
    "fail_then_crash": "fail",
    "teardown_crash": "crash",
    "disruptive": "unsupported",
    "other_qp/qp=uc": "observed",
    "value": "observed",
    "no_value": "error",
    "observation_broke": "inconclusive",
    "unclaimed": "inconclusive",
    "claimed": "pass",
    "claimed_broken": "fail",
}


@pytest.fixture(scope="module")
def box(shared_sandbox):
    box = shared_sandbox
    box.host(port(), port("iw0", transport="iwarp"), facts={"firmware": MARKUP})
    box.cases(CASES, area="recv")
    box.cases(CLAIMED, area="visibility")
    box.write(
        "known.toml", '[[deviation]]\ncase = "*/claimed_broken"\ncause = "A <b>known</b> bug"'
    )
    box.done = box.run("--expect", "known.toml")
    return box


def page_data(path):
    blob = re.search(r'data-jsonblob="([^"]*)"', path.read_text())[1]
    return json.loads(html.unescape(blob))


def test_verdicts_where_the_rule_binds(box):
    assert box.verdicts() == {**EVERYWHERE, "ib_holds": "pass", "ib_broken": "fail"}


def test_verdicts_on_a_transport_that_the_rule_does_not_name(box):
    assert box.verdicts("iw0") == {**EVERYWHERE, "ib_holds": "observed", "ib_broken": "observed"}
    cases = box.by_name("iw0")
    assert cases["ib_holds"]["observed"] == "holds"
    assert cases["ib_broken"]["observed"] == "does not hold"
    assert cases["ib_broken"]["message"] == "retried early"


def test_plain_pytest_gives_the_same_verdicts_and_takes_no_repr(box):
    done = box.pytest("conformance", "--rdma-out", "plain", "--showlocals", "--html", "both.html")
    assert done.returncode == box.done.returncode == 1
    for device in ("fake0", "iw0"):
        assert box.verdicts(device, "plain") == box.verdicts(device)
    assert len(page_data(box.root / "both.html")["tests"]) == 2 * len(box.verdicts())


def test_a_failure_carries_its_evidence(box):
    cases = box.by_name()
    evidence = cases["violation"]["evidence"]
    assert (evidence["first"], evidence["qp"]) == ("6162", "<Touchy>")
    assert evidence["calls"] == ["post_send"]
    assert re.match(r"conformance/suites/recv/test_it.py:\d+: ", evidence["where"][0])
    assert "assert touchy == 1" in cases["bare_assert"]["evidence"]["traceback"]
    assert cases["fail_then_error"]["evidence"]["other_problems"] == [
        "error: OSError: close failed"
    ]
    assert "SIGSEGV" in cases["fail_then_crash"]["message"]


def test_a_pass_keeps_controls_and_measurements_but_no_evidence(box):
    case = box.by_name()["clean"]
    assert case["controls"] == ["the control fired"]
    assert case["measurements"] == {"delays": {"0": 3, "10": 30}, "odd": ["nan", "01", "<Touchy>"]}
    assert "evidence" not in case


def test_only_the_suites_own_bugs_have_a_traceback_and_only_in_the_results(box):
    cases = box.by_name()
    assert "test_bug" in cases["bug"]["evidence"]["traceback"]
    assert "traceback" not in cases["environment"]["evidence"]
    assert "Traceback" not in box.done.stdout + box.done.stderr
    assert "--disruptive" in cases["disruptive"]["message"]


def test_the_replay_command_runs_just_that_case(box):
    command = shlex.split(box.by_name("iw0")["violation"]["evidence"]["replay"])
    assert box.cli(*command[1:], "--out", "again").returncode == 1
    assert box.verdicts("iw0", "again") == {"violation": "fail"}
    assert not (box.root / "again/fake0").exists()


def test_the_page_holds_its_own_device_and_shows_known_failures_as_failures(box):
    data = page_data(box.root / "out/iw0/cases.html")
    rows = {entry["testId"].partition("/")[2]: entry for [entry] in data["tests"].values()}

    assert set(rows) == set(box.verdicts("iw0"))
    assert data["environment"]["device"]["name"] == "iw0"
    known = rows["claimed_broken"]
    assert (known["result"], known["verdict"]) == ("Failed", "fail (known)")
    assert "A &lt;b&gt;known&lt;/b&gt; bug" in known["log"]
    assert "the control fired" in rows["clean"]["log"]
    assert re.search(r"10 +30 +#{30}", rows["clean"]["log"])


def test_text_from_the_device_stays_text(box):
    page = box.root / "out/fake0/cases.html"
    for text in (json.dumps(page_data(page)), page.read_text()):
        assert "onerror" in text
        assert "<img src=x" not in text
    assert "\x1b" not in box.done.stdout
    assert box.by_name()["violation"]["message"] == MARKUP
