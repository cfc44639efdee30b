"""What the matrix leads with, and where it files a rule."""

import re

import pytest
from made_up import KNOWN, case, race, results, save

from conformance.render.matrix import section_of
from conformance.results.standing import Standing


def seen(row, value, **more):
    return case(f"recv.none-posted/a/qp={row}", "observed", observed=value, **more)


def lacking(row):
    return case(f"recv.none-posted/a/qp={row}", "unsupported")


@pytest.mark.parametrize(
    ("one", "other", "section"),
    [
        (
            [seen("uc", "dropped"), lacking("rc")],
            [lacking("uc"), seen("rc", "ends")],
            "observations",
        ),
        ([seen("uc", "dropped"), lacking("rc")], [lacking("uc"), seen("rc", "dropped")], "same"),
        (
            [seen("uc", "dropped"), seen("rc", "ends")],
            [lacking("uc"), seen("rc", "ends")],
            "coverage",
        ),
        ([seen("uc", "dropped"), seen("rc", "ends")], [seen("rc", "ends")], "same"),
        ([seen("uc", "dropped")], [seen("uc", "kept")], "observations"),
        (
            [seen("uc", "early", measurements=race())],
            [seen("uc", "late", measurements=race())],
            "timing",
        ),
        ([lacking("uc")], [lacking("uc")], "unjudged"),
    ],
)
def test_a_rule_is_filed_by_what_differs(one, other, section):
    assert section_of([Standing("recv.none-posted", cases) for cases in (one, other)]) == section


def test_the_matrix_leads_with_what_changed(cli, tmp_path):
    same = case("inline.gather/a", "fail", known=KNOWN)
    for name in ("rxe0", "siw0", "siw1"):
        cases = case("post.batch/a"), case("cq.one-shot/a"), same
        save(results(*cases, name=name, started="2026-01-01T00:00:00"), tmp_path / "old" / name)
    worse = case("post.batch/a", "fail", known=KNOWN), case("cq.one-shot/a", "unsupported"), same
    save(results(*worse), tmp_path / "new/rxe0")
    save(results(*cases, name="siw0"), tmp_path / "new/siw0")
    assert cli("report", "new", "--since", "old").status == 0

    page = (tmp_path / "new/matrix.html").read_text()
    assert re.search("<h1>(.*)</h1>", page)[1] == (
        "Since the earlier run: 1 case regressed, 1 port lost coverage, 1 port missing."
    )
    assert "since 2026-01-01 00:00 UTC" in page and "2026-01-02 03:04 UTC" in page
    assert "siw1: <strong>The earlier run has this port" in page
    assert re.findall("<summary>(.*?)</summary>", page) == [
        "cq.one-shot",
        "post.batch",
        "inline.gather",
    ]
    assert page.count("was: 1 pass") == 2


def test_a_column_without_a_verdict_says_why(cli, tmp_path):
    save(results(case("post.batch/a")), tmp_path / "run/rxe0")
    save(results(case("post.batch/a", "error"), name="siw0"), tmp_path / "run/siw0")
    cli("report", "run")
    assert "<b>1 case ended in an error</b>" in (tmp_path / "run/matrix.html").read_text()
