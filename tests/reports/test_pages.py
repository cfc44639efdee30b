"""The pages, driven in headless Chromium."""

import pytest
from made_up import case, hostile, race, results, save, varied

from benchmarks.reports import made_up_run, multiplied
from conformance.cli import main

pytestmark = pytest.mark.browser
RULES = '[data-item="rule"]:visible'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    other = [case("inline.gather/pieces/api=wr,n=1"), case("inline.reusable-on-return/held")]
    save(varied(), folder / "run/rxe0").joinpath("cases.html").write_text("<h1>The log</h1>")
    save(results(*other, name="siw0"), folder / "run/siw0")
    save(hostile(), folder / "hostile/a")
    save(results(case("cq.one-shot/new")), folder / "hostile/b")
    assert main(["report", str(folder / "run")]) == 0
    assert main(["report", str(folder / "hostile")]) == 0
    assert main(["report", str(folder / "hostile/a"), "--since", str(folder / "hostile/b")]) == 0
    return folder


def test_the_first_screen_answers_each_reader(visit):
    page = visit("run/rxe0/report.html", viewport={"width": 1366, "height": 768})
    for text in ("201 new failures, 1 known", "Partial run", "200 cases", "lose wake-ups here"):
        box = page.locator("header").get_by_text(text).first.bounding_box()
        assert box["y"] + box["height"] < 768
    lost = "a => a.map(each => each.hash.slice(1)).filter(id => !document.getElementById(id))"
    assert page.locator('header a[href^="#"]').evaluate_all(lost) == []
    page.get_by_role("link", name="Case log").click()
    assert page.inner_text("h1") == "The log"


def test_a_vendor_copies_the_command_and_the_bug_report(visit):
    page = visit("run/rxe0/report.html", permissions=["clipboard-read", "clipboard-write"])
    page.locator("header").get_by_role("link", name="inline.gather").click()
    cause = page.locator(":target")

    def copied(title):
        cause.get_by_role("button", name=title).click()
        cause.get_by_role("button", name="Copied").last.wait_for()
        return page.evaluate("navigator.clipboard.readText()")

    assert copied("Copy command") == "rdma-conformance run --case inline.gather/pieces/api=wr,n=0"
    cause.get_by_text("Text for a bug report").click()
    assert copied("Copy report").startswith("Subject: [BUG] RDMA/rxe: breaks inline.gather\n")


def test_search_and_a_case_by_keyboard_alone(visit):
    page = visit("run/rxe0/report.html")
    everything = page.locator(RULES).count()
    page.keyboard.type("/REUSABLE held")
    assert page.locator(RULES).count() == 1
    for _ in range(12):
        page.keyboard.press("Tab")
        if page.locator(".case:visible :focus").count():
            break
    page.keyboard.press("Enter")
    page.get_by_text("The queue was held.").wait_for()
    page.keyboard.press("Escape")
    assert page.locator(RULES).count() == everything


def test_the_filter_narrows_rules_cases_and_causes(visit):
    page = visit("run/rxe0/report.html")
    page.select_option("#state", "new known")
    assert (page.locator(RULES).count(), page.locator(".cause:visible").count()) == (3, 3)
    page.locator(f"{RULES} > summary").first.click()
    page.get_by_role("button", name="Show more (100 left)").click()
    assert page.locator(".case").count() == 200
    page.select_option("#state", "inconclusive")
    assert page.locator(f"{RULES} > summary b").all_inner_texts() == ["cq.armed-fires"]
    page.locator("#portability").get_by_role("link", name="recv.multicast").click()
    assert "It has no multicast." in page.locator(":target").inner_text()


def test_a_race_is_plotted_with_its_bound(visit):
    figure = visit("run/rxe0/report.html").locator("#races figure")
    assert "below 1 in 100" in figure.inner_text()
    every, hits, lost = (
        figure.locator(f"path.{lane}").evaluate("p => (({x, height}) => [x, height])(p.getBBox())")
        for lane in ("trials", "in_window", "control_lost")
    )
    assert every[1] > hits[1] > lost[1] and lost[0] < hits[0]
    assert figure.locator("path.violations").count() == 0


def test_a_plot_needs_no_manual(visit, site):
    bins = [{"delay_ns": 0, "trials": 40, "in_window": 22, "violations": 1}]
    failed = {"race": {"histogram": bins, "trials": 40, "in_window": 22}}
    made = results(
        case("cq.entry-before-event/polled", "fail", message="It was empty.", measurements=failed),
        case("cq.unsafe-loops/racing", "observed", observed="loses wake-ups", measurements=race()),
    )
    assert main(["report", str(save(made, site / "plots"))]) == 0
    page = visit("plots/report.html#races-cq.unsafe-loops")
    broken, lossy = page.locator("#races > details").all()
    for words in ("fetches the event", "the moment that it appeared", "It was empty.", "one log"):
        assert words in broken.inner_text()
    height = "path => path.getBBox().height"
    hits, faults = (
        broken.locator(f"path.{n}").evaluate(height) for n in ("in_window", "violations")
    )
    assert hits > 3 * faults > 0
    assert {"40", "22", "1"} <= set(broken.locator("svg .tick").all_text_contents())
    assert "Wake-ups lost without the second poll: 4" in lossy.text_content()
    assert "loses wake-ups" in lossy.inner_text() and "below" not in lossy.inner_text()
    broken.get_by_role("link", name="polled").click()
    assert page.inner_text(".linked code") == "polled"


def test_the_findings_need_neither_script_nor_colour(visit):
    page = visit("run/rxe0/report.html", java_script_enabled=False, forced_colors="active")
    assert "fails, known" in page.inner_text('[id="rule-recv.flushed-on-error"]')
    assert "rdma-conformance run --case" in page.inner_text("#failures")


def test_the_matrix_puts_differences_first_and_leads_to_the_rule(visit):
    page = visit("run/matrix.html")
    names = page.locator(f"{RULES} summary").all_inner_texts()
    assert (names[0], names[-1]) == ("inline.gather", "post.batch")
    page.fill("#search", "inline.gather")
    assert page.locator(RULES).count() == 1
    page.locator(RULES).get_by_role("link", name="fails, new").click()
    page.locator(":target .case").first.wait_for()


@pytest.mark.parametrize("name", ["hostile/a/report.html", "hostile/matrix.html"])
def test_hostile_text_stays_text_and_fits_a_phone(visit, name):
    page = visit(name, viewport={"width": 360, "height": 700})
    unfold = "all => all.forEach(each => each.open = true)"
    for _ in range(2):
        page.locator("details").evaluate_all(unfold)
        page.evaluate("new Promise(done => setTimeout(done))")
    text = page.inner_text("body")
    assert '<img src=x onerror="window.hacked=1">' in text and "{{ 7 * 7 }}" in text
    assert not set(text) & set("\x00\x1b\u202e")
    assert page.locator('img, a[href^="javascript"]').count() == 0
    assert page.evaluate("window.hacked") is None
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_ten_times_a_standard_run_opens_and_filters(visit, site):
    made = multiplied(made_up_run(), 10)
    assert main(["report", str(save(made, site / "large"))]) == 0
    page = visit("large/report.html")
    page.fill("#search", made.cases[-1].id)
    assert page.locator(".case code").inner_text() == made.cases[-1].id.partition("/")[2]
