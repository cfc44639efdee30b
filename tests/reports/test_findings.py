"""The verdict, the causes and the answers say only what the results show."""

import ast
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from made_up import KNOWN, case, race, results, varied

from conformance.plugin.inventory import all_cases
from conformance.render.answers import wording
from conformance.render.bug import bug_report
from conformance.render.overview import Overview
from conformance.render.races import Legend, legend_of, race_of
from conformance.render.report import report_page
from conformance.results.standing import function_of
from conformance.rules import QUESTIONS, catalogue

TOP = Path(__file__).parents[2]
EVERY_RULE = [case(f"{rule}/a") for rule in catalogue()]


def test_the_verdict_counts_new_known_and_fixed():
    made = varied()
    made.stale_expectations = [{**KNOWN, "passed": 3}]
    assert Overview(made).verdict == (
        "rxe0 breaks 3 of the 5 binding rules judged: 201 new failures, 1 known, 1 fixed; "
        "1 case ended in an error."
    )
    assert Overview(results(case("a.b/c", "unsupported"))).verdict.startswith("No binding rule")


@pytest.mark.parametrize(
    ("made", "words"),
    [
        (results(*EVERY_RULE), "Whole run"),
        (results(*EVERY_RULE, profile="quick"), "quick profile"),
        (results(*EVERY_RULE, selection={"case": ["*/a"]}), "only --case */a"),
        (results(*EVERY_RULE[1:]), "1 rule had no case"),
        (results(*EVERY_RULE, complete=False, stopped="It panicked."), "It panicked."),
    ],
)
def test_only_a_whole_run_is_called_whole(made, words):
    extent = Overview(made).extent
    assert words in extent and extent.startswith("Whole") == (words == "Whole run")


def test_a_run_s_remarks_are_passed_on():
    made = results(case("cq.one-shot/a"), remarks=["No kernel log."])
    assert Overview(made).remarks == ["Remark: No kernel log."]


def test_two_hundred_failures_are_one_cause_with_a_bug_report():
    overview = Overview(varied())
    sizes = [(cause.state, len(cause.cases)) for cause in overview.causes]
    assert sizes == [("new", 200), ("new", 1), ("error", 1), ("known", 1)]
    text = bug_report(overview, overview.causes[0])
    source = catalogue()["inline.gather"].sources[0].url
    for part in ("all with api=wr.", "--case inline.gather/", "kernel: 6.12.57", source):
        assert part in text


def test_rules_share_a_cause_only_if_they_fail_alike():
    messages = {
        "cq.one-shot": "Got 1 event.",
        "cq.armed-fires": "Got 22 events.",
        "post.batch": "No.",
    }
    made = results(*(case(f"{rule}/a", "fail", message=text) for rule, text in messages.items()))
    assert sorted(len(cause.rules) for cause in Overview(made).causes) == [1, 2]


@pytest.mark.parametrize(
    ("verdicts", "headline"),
    [
        (["pass", "inconclusive"], "Yes."),
        (["pass", "fail"], "Not safely."),
        (["pass", "hang"], "Not safely."),
        (["unsupported"], "Not supported here."),
        *(([verdict], "This run does not show.") for verdict in ("inconclusive", "error")),
        ([], "This run does not show."),
    ],
)
def test_an_answer_follows_its_rule(verdicts, headline):
    cases = [case(f"inline.reusable-on-return/{verdict}", verdict) for verdict in verdicts]
    assert Overview(results(*cases)).answers[0].headline == headline


def test_an_answer_gives_the_reason_that_is_about_its_rule():
    def unjudged(row, message, verdict="unsupported"):
        return case(f"inline.copied-by-setter/a/{row}", verdict, message=message)

    def finding(*cases):
        return Overview(results(*cases)).answers[0].findings[1].text

    rows = [unjudged(f"qp=uc,n={n}", "No UC.") for n in range(7)]
    rows.append(unjudged("qp=rc", "No ibv_wr_*."))
    assert finding(*rows) == "Not judged. No ibv_wr_*."
    assert finding(*rows, unjudged("qp=ud", "No hold.", "inconclusive")) == "Not judged. No hold."


def test_an_answer_says_which_rows_saw_what():
    seen = {"flag": "never seen early", "last-byte": "seen before the rest"}
    cases = [
        case(f"visibility.last-byte/a/by={k}", "observed", observed=v) for k, v in seen.items()
    ]
    answer = Overview(results(*cases)).answers[4]
    assert "seen early here" in answer.headline
    (text,) = [each.text for each in answer.findings if each.standing.cases]
    assert "never seen early (by=flag); seen before the rest (by=last-byte)" in text
    assert "no promise" in text


def test_the_wording_keeps_up_with_the_rules_and_the_cases():
    words = wording()
    suites = "".join(path.read_text() for path in (TOP / "conformance/suites").rglob("*.py"))
    assert len(words["answer"]) == len(QUESTIONS)
    for question, answer in zip(QUESTIONS, words["answer"]):
        assert set(answer["rests_on"]) <= set(question.rules)
        for rule in question.rules:
            if catalogue()[rule].level == "observe":
                assert all(part in suites for part in words["observed"][rule].get("headline", ()))
            else:
                assert rule in words["holds"] and rule in (*words["warning"], *answer["rests_on"])


def test_only_a_clean_race_has_a_bound():
    def sentence(verdict, violations):
        return race_of(case("a.b/c", verdict, measurements=race(violations))).sentence

    assert sentence("pass", 0) == (
        "900 trials, 300 in the window, no violation. Violation rate below 1 in 100."
    )
    assert sentence("fail", 2) == "900 trials, 300 in the window, 2 violations."
    for verdict in ("fail", "inconclusive", "observed"):
        assert "below" not in sentence(verdict, 0)


def test_every_race_of_the_suite_has_a_legend():
    racing = {
        node.name.removeprefix("test_")
        for path in (TOP / "conformance/suites").rglob("test_*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.FunctionDef) and "id='Sweep'" in ast.dump(node)
    }
    functions = {function_of(each.result("pass")) for each in all_cases()}
    races = {name for name in functions if name.partition("/")[2] in racing}
    assert len(races) > 20
    assert not [name for name in races if legend_of(name) == Legend()], "Add it to races.toml."


@pytest.mark.parametrize(
    ("evidence", "words"),
    [
        ({}, "Record it again with: rdma-conformance run"),
        ({"record": {"steps": ["a step"] * 3000}}, "Print it with: rdma-conformance reproduce"),
    ],
)
def test_a_page_without_the_reproducer_says_how_to_get_it(evidence, words):
    page = report_page(Overview(results(case("a.b/c", "fail", evidence=evidence))), {})
    assert words in page and page.count("a step") < 100


def test_the_wheel_holds_every_file_of_the_package_and_the_providers(tmp_path):
    (wheel,) = WheelBuilder(str(TOP)).build(directory=str(tmp_path), versions=["standard"])
    files = (path for path in (TOP / "conformance").rglob("*") if path.is_file())
    wanted = {str(path.relative_to(TOP)) for path in files if "__pycache__" not in path.parts}
    wanted |= {f"conformance/providers/{path.name}" for path in (TOP / "providers").iterdir()}
    assert {Path(name).suffix for name in wanted} >= {".c", ".toml", ".html", ".js", ".json"}
    with zipfile.ZipFile(wheel) as archive:
        assert wanted <= set(archive.namelist())
