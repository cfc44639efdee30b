import pytest

from conformance.outcome import SetupError
from conformance.rules import catalogue
from tests.replayed import score, table
from tests.replayed.__main__ import main
from tests.replayed.bugs import bugs, put_back
from tests.seeded.exploring import reasons
from tests.seeded.faults import all_faults

SAMPLE = ("070135857", "30978598c")


@pytest.mark.model
@pytest.mark.parametrize("fix", SAMPLE)
def test_a_bug_of_each_library_is_caught(fix, tmp_path):
    assert main([fix, f"--out={tmp_path}"]) == 0


def test_bugs_name_rules_that_exist():
    assert {rule for bug in bugs().values() for rule in bug.rules} <= set(catalogue())


def test_the_page_lists_every_bug():
    page = table.PAGE.read_text(encoding="utf-8")
    assert f"of the {sum(bug.real for bug in bugs().values())} real bugs" in page
    assert [fix for fix, bug in bugs().items() if bug.what not in page] == []


def test_an_edit_that_no_longer_applies_is_an_error(tmp_path):
    (tmp_path / "clean/providers/mlx4").mkdir(parents=True)
    (tmp_path / "clean/providers/mlx4/cq.c").write_text("int other;\n")
    with pytest.raises(SetupError, match="move this edit of 070135857"):
        put_back(bugs()["070135857"], tmp_path / "clean", tmp_path / "edited")


@pytest.mark.parametrize(
    ("edited", "clean", "caught"),
    [
        ({"verdict": "fail"}, "pass", True),
        ({"verdict": "hang"}, "pass", True),
        ({"verdict": "fail"}, "fail", False),
        ({"verdict": "error"}, "pass", False),
        ({"verdict": "fail", "known": {}}, "pass", False),
    ],
)
def test_only_a_new_failure_is_a_catch(edited, clean, caught, tmp_path, monkeypatch):
    def results(tree, arguments):
        yield {"id": "a", **(edited if tree.name == "edited" else {"verdict": clean})}

    monkeypatch.setattr(score, "clean_tree", lambda: tmp_path / "clean")
    monkeypatch.setattr(score, "put_back", lambda *arguments: None)
    monkeypatch.setattr(score, "results_on", results)
    assert bool(score.score(bugs()[SAMPLE[0]], 1)["caught"]) is caught


def test_each_reason_why_programs_miss_a_bug_names_one_that_exists():
    outside, survivors = (set(reasons(section)) for section in ("outside", "survivors"))
    assert outside | survivors <= {*bugs(), *(fault.id for fault in all_faults())}
    assert outside and survivors and outside.isdisjoint(survivors)
