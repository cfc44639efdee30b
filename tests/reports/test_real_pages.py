"""The pages of whole real runs, the reference results, in headless Chromium."""

from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from made_up import save

from conformance.cli import main
from conformance.render.overview import Overview
from conformance.results.reading import find

pytestmark = pytest.mark.browser
RUNS = {each.below: each.results for each in find(Path(__file__).parents[2] / "reports/reference")}
RXE = next(results for results in RUNS.values() if results.device["provider"] == "rxe")
OVERVIEW = Overview(RXE)
MIXED = max(
    (each for each in OVERVIEW.rules.values() if each.failures), key=lambda e: e.counts["pass"]
)
PASSING = [each for each in MIXED.cases if each.verdict == "pass"][-1]
CAUSE = OVERVIEW.causes[-1]
REPORT = "tonight/rxe0/report.html"


def changed(ids, **changes):
    return replace(RXE, cases=[replace(c, **changes) if c.id in ids else c for c in RXE.cases])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    for below, results in RUNS.items():
        save(results, folder / "all" / below)
    save(RXE, folder / "tonight/rxe0")
    save(changed({PASSING.id}, verdict="fail", message="It broke."), folder / "worse/rxe0")
    mended = {each.id for each in CAUSE.cases}
    save(changed(mended, verdict="pass", known=None, message=None), folder / "better/rxe0")
    for name in ("all", "tonight", "worse", "better"):
        assert main(["report", str(folder / name)]) == 0
    return folder


def on_screen(locator):
    return locator.evaluate(
        """node => {
            const { x, y } = node.getBoundingClientRect();
            return node.contains(document.elementFromPoint(x + 5, y + 5));
        }"""
    )


@pytest.mark.parametrize("below", RUNS, ids=str)
def test_every_link_within_a_report_leads_somewhere(visit, below):
    page = visit(f"all/{below}/report.html")
    ids = page.locator("[id]").evaluate_all("all => all.map(each => each.id)")
    hashes = page.locator('a[href^="#"]').evaluate_all("all => all.map(each => each.hash.slice(1))")
    assert len(ids) == len(set(ids))
    assert set(hashes) <= {*ids, *(f"case-{each.id}" for each in RUNS[below].cases)}


def test_the_matrix_of_all_runs_shows_each_run_s_date(visit):
    text = visit("all/matrix.html").inner_text("table")
    assert all(results.run["started"][:10] in text for results in RUNS.values())


def test_a_passing_case_of_a_broken_rule_is_found_and_shown(visit):
    page = visit(REPORT, viewport={"width": 1280, "height": 600})
    page.select_option("#state", "pass")
    page.fill("#search", PASSING.id)
    row = page.locator(".case:visible").first
    assert PASSING.id.partition("/")[2] in row.inner_text() and on_screen(row)
    page.fill("#search", "no such words")
    assert "Nothing matches" in page.inner_text("#notice") and on_screen(page.locator("#notice"))


def test_a_count_of_rules_leads_to_just_those_rules(visit):
    page = visit(REPORT)
    link = page.locator(".states a", has_text="holds")
    number = link.inner_text().split("holds")[1].split()[0]
    link.click()
    assert page.inner_text("#shown").startswith(f"{number} of ")
    assert on_screen(page.locator('[data-item="rule"]:visible').first)


def test_the_search_and_the_filter_survive_reload_and_back(visit):
    def state():
        return page.input_value("#search"), page.input_value("#state"), page.inner_text("#shown")

    page = visit(REPORT)
    states = [state()]
    page.locator("#search").press_sequentially("inline")
    states.append(state())
    page.select_option("#state", "known")
    states.append(state())
    assert len(set(states)) == 3
    assert visit(f"{REPORT}?{urlsplit(page.url).query}").inner_text("#shown") == states[-1][2]
    page.reload()
    assert state() == states[-1]
    page.locator("#portability").get_by_role("link", name="recv.ready-on-return").click()
    assert state() == states[0] and on_screen(page.locator(":target"))
    for earlier in reversed(states):
        page.go_back()
        assert state() == earlier


def test_a_case_has_a_link_that_opens_it_in_any_run(visit):
    page = visit(f"{REPORT}?q={PASSING.id}")
    page.locator(".case summary").first.click()
    fragment = page.get_by_role("link", name="Link to this case").get_attribute("href")
    row = visit(f"worse/rxe0/report.html?state=observed{fragment}").locator(".case.linked")
    assert on_screen(row) and "It broke." in row.inner_text()
    last = visit(REPORT + fragment).locator(".case.linked")
    assert on_screen(last) and last.get_attribute("open") is not None
    assert "has no case a.b/gone" in visit(f"{REPORT}#case-a.b/gone").inner_text("#notice")


def test_a_failure_s_link_means_the_same_the_next_night(visit):
    tonight = visit(REPORT).locator(".cause").last
    fragment = tonight.get_by_role("link", name="link", exact=True).get_attribute("href")
    again = visit(f"worse/rxe0/report.html{fragment}").locator(".linked")
    assert again.locator("h3").inner_text() == tonight.locator("h3").inner_text()
    assert on_screen(again)
    mended = visit(f"better/rxe0/report.html{fragment}")
    assert mended.inner_text("#notice").endswith("is: pass.")
    assert mended.locator(".cause.linked").count() == 0
