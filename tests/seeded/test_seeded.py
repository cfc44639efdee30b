import re
from collections import Counter

import pytest

from conformance.outcome import SetupError
from conformance.results.reading import find
from conformance.rules import AREAS, catalogue
from tests.replayed.bugs import bugs as library_bugs

from . import legal, libraries, stability, table
from .__main__ import main
from .edits import edit_files, edited, mentioned
from .faults import CLASSES, CORE, HERE, LIBRARIES, all_faults, bugs, c_name, replayed, variants
from .records import Records

SAMPLE = (
    "inline-write-imm-by-reference",
    "padding-overruns-receive",
    "arm-never-clears",
    "add-drops-carry",
    "write-one-past-region",
)
SOURCE = "int f(void);\nint g(void)\n{\n\tx(1,\n\t  2);\n}\nint f(void)\n{\n\tx(1, 2);\n\ty();\n}\n"


@pytest.mark.guest
def test_one_bug_of_each_core_area_is_caught(tmp_path):
    assert main(["score", "--once", f"--out={tmp_path}", *SAMPLE]) == 0


@pytest.mark.guest
@pytest.mark.long
def test_no_blind_spot_has_come_back(tmp_path):
    assert main(["blind-spots", "--once", f"--out={tmp_path}"]) == 0


@pytest.mark.guest
@pytest.mark.long
@pytest.mark.parametrize(("run", "passing"), [("efa", {"ud"}), ("hip08", {"rc", "uc"})])
def test_a_device_that_lacks_much_is_judged_on_the_rest(tmp_path, run, passing):
    ids = ",".join(variant.id for variant in legal.members(run))
    cases = "post.gather/one_entry/*,op=send,api=post", "post.signalling/one_completion_frees*"
    cases += ("cq.solicited-fires/solicited_among*,before=plain", "*/changed_buffer/qp=ud*")
    command = ["python3", "-m", "conformance", "run", "--device", "rxe0", "--out", "/share/out"]
    main(["under", f"--out={tmp_path}", ids, "--", *command, *(f"--case={each}" for each in cases)])
    results = find(tmp_path / "out")[0].results.cases
    assert {each.verdict for each in results} == {"pass", "unsupported"}
    assert {each.params["qp"] for each in results if each.verdict == "pass"} == passing


def test_the_sample_covers_each_core_area():
    assert {catalogue()[bugs()[bug].rules[0]].area for bug in SAMPLE} == set(AREAS[:5])


def test_every_binding_rule_has_a_bug():
    binding = {rule.id for rule in catalogue().values() if rule.level != "observe"}
    untried = {rule.id for rule in catalogue().values() if rule.untried}
    every = [*bugs().values(), *library_bugs().values()]
    assert {bug.rules[0] for bug in every} <= binding
    broken = {rule for bug in (*every, *replayed().values()) for rule in bug.rules[:1]}
    # The score of generated programs is taken on all of them.
    assert binding - untried - broken == {"explore.programs"}
    assert {rule for bug in every for rule in bug.rules} <= binding
    assert {rule for bug in replayed().values() for rule in bug.rules} <= set(catalogue())


def test_the_list_is_balanced():
    kinds = Counter(bug.kind for bug in bugs().values())
    assert min(kinds[kind] for kind in CLASSES) >= 24
    assert sum(bug.provider == "siw" for bug in bugs().values()) >= 15


def test_the_list_and_the_code_name_the_same_faults():
    def code(fault):
        return {
            "library": sorted((HERE / "library").glob("*.c")),
            "driver": edit_files(fault.provider),
            LIBRARIES: libraries.edit_files(),
            CORE: edit_files(fault.origin),
        }[fault.layer]

    for fault in all_faults():
        counted = re.compile(rf"\b(HIT|RARE)\({c_name(fault.id)}\b")
        assert any(counted.search(file.read_text()) for file in code(fault)), fault.id
    in_code = {name for fault in all_faults() for name in mentioned(code(fault))}
    assert sorted(in_code) == sorted(c_name(fault.id) for fault in all_faults())


def test_variants_change_only_what_is_observed():
    rules = [rule for variant in variants() for rule in variant.changes]
    assert {catalogue()[rule].level for rule in rules} == {"observe"}


@pytest.mark.parametrize(
    ("edit", "old", "new"),
    [
        ({"inside": "f", "before": "x(1, 2)"}, "\tx(1, 2);", "z\n\tx(1, 2);"),
        ({"inside": "g", "after": "x(1, 2)"}, "  2);\n", "  2);\nz\n"),
        ({"replace": "y()"}, "y()", "z"),
    ],
)
def test_an_edit_lands_at_its_anchor(edit, old, new):
    assert edited(SOURCE, {"file": "a.c", "code": "z", **edit}) == SOURCE.replace(old, new)


@pytest.mark.parametrize(
    "edit", [{"after": "x(1, 2)"}, {"inside": "g", "after": "y()"}, {"inside": "h", "after": "x"}]
)
def test_a_lost_or_ambiguous_anchor_is_refused(edit):
    with pytest.raises(SetupError, match="move that anchor"):
        edited(SOURCE, {"file": "a.c", "code": "z", **edit})


@pytest.mark.parametrize(
    ("before", "after", "alarm"),
    [
        ("pass", {"verdict": "fail"}, True),
        ("pass", {"verdict": "fail", "known": {}}, True),
        ("pass", {"verdict": "inconclusive"}, True),
        ("observed", {"verdict": "error"}, True),
        ("fail", {"verdict": "hang"}, True),
        ("fail", {"verdict": "fail"}, False),
        ("pass", {"verdict": "unsupported"}, False),
    ],
)
def test_what_counts_as_a_false_alarm(before, after, alarm):
    clean, varied = {"cases": {"c": {"verdict": before}}}, {"cases": {"c": after}}
    assert bool(legal.false_alarms(clean, varied)) == alarm


def test_a_variant_must_fire_and_show():
    run = {"fired": {}, "cases": {"c": {"rule": "r", "verdict": "pass"}}}
    assert legal.problems("deferred", run, run) == [
        "buffers-read-late never fired",
        "buffers-read-late changed no value of inline.plain-buffer-read-time",
    ]


def test_a_variant_must_not_be_provoked_nor_leave_nothing_judged():
    run = {"fired": {variant.id: 1 for variant in legal.members("efa")}, "cases": {}}
    found = legal.problems("efa", run, run)
    assert "no-remote-write was provoked" in found
    assert "other-transport left no pass of post.gather" in found


PASS, BLIND = {"verdict": "pass"}, {"verdict": "inconclusive"}
STEADY = {"verdict": "fail", "known": {"cause": "c"}}
FITFUL = {"verdict": "fail", "known": {"cause": "c", "intermittent": True}}


def stability_of(folder, cases_by_number):
    records = Records(folder, "stability")
    tasks = {f"quick-{number}": case for number, case in cases_by_number.items()}
    for task, case in tasks.items():
        records.put(task, {"rxe": {"c": case} if case else {}, "siw": {"c": PASS}})
    return stability.conclude(records, tasks)


@pytest.mark.parametrize(
    ("cases", "flip", "good"),
    [
        ({1: PASS, 2: BLIND}, "unexplained: rxe, c: pass in 1; inconclusive in 2", False),
        ({1: PASS, 2: STEADY}, "unexplained: rxe, c: pass in 1; fail in 2", False),
        ({1: PASS, 2: FITFUL}, "intermittent deviation: rxe, c: pass in 1; fail in 2", True),
        ({1: PASS, 9: BLIND}, "single CPU: rxe, c: pass in 1; inconclusive in 9", True),
        (
            {1: PASS, 2: BLIND, 9: BLIND},
            "unexplained: rxe, c: pass in 1; inconclusive in 2, 9",
            False,
        ),
    ],
)
def test_stability_excuses_only_flips_that_have_a_cause(tmp_path, cases, flip, good):
    lines, verdict = stability_of(tmp_path, cases)
    assert (lines[0], verdict) == (f"Flip, {flip}", good)


@pytest.mark.parametrize("case", [{"verdict": "hang"}, {"verdict": "not-run"}, None])
def test_stability_raises_an_alarm_with_no_flip(tmp_path, case):
    lines, good = stability_of(tmp_path, {1: case})
    assert (lines[-1], good) == ("1 runs, 1 false alarms, 0 unexplained flips.", False)


def test_the_table_keeps_the_sections_that_it_has_no_records_for(tmp_path):
    page, records = tmp_path / "docs/contributing/seeded-bugs.md", Records(tmp_path, "stability")
    page.parent.mkdir(parents=True)
    kept = f"# Head\n\n{table.MARK}\n## Results\n\nKept.\n\n### Stability\n\n"
    page.write_text(f"{kept}Old.\n")
    for task, run in stability.TASKS.items():
        records.put(
            task, {"rxe": {"c": PASS}, "siw": {"c": {"verdict": "hang"} if run.busy else PASS}}
        )

    table.write(tmp_path, tmp_path)

    assert page.read_text().startswith(f"{kept}|")
    assert page.read_text().splitlines()[-2:] == [
        "| rxe | 13 | 13 | 0 |",
        "| siw | 13 | 13 | 6 |",
    ]


@pytest.mark.parametrize("words", [["score", "nothing"], ["under", "nothing", "true"], ["table"]])
def test_bad_input_is_refused_before_any_boot(tmp_path, capsys, words):
    assert main([*words, f"--out={tmp_path}"]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
