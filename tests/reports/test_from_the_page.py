"""What a reader takes from a page works, after no more than the README's set-up."""

import os
import subprocess
from pathlib import Path

import pytest

from conformance.results.reading import find

pytestmark = pytest.mark.browser
TOP = Path(__file__).parents[2]
REPORT = "run/mlx4/mlx4_0/report.html"


def shell(command, folder):
    """As a user's: neither our program nor our package is on any path."""
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
    environment["PATH"] = os.defpath
    return subprocess.run(
        ["bash", "-c", command], cwd=folder, env=environment, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """libmlx4 is known to break post.errno."""
    folder = tmp_path_factory.mktemp("checkout")
    (folder / "scripts").symlink_to(TOP / "scripts")
    done = shell("scripts/run lab --model mlx4 --rule post.errno --out run", folder)
    assert done.returncode == 0, done.stderr
    return folder


def test_the_copied_command_fails_the_same_case_again(visit, site):
    page = visit(REPORT, permissions=["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy command").first.click()
    page.get_by_role("button", name="Copied").wait_for()

    done = shell(page.evaluate("navigator.clipboard.readText()"), site)

    assert done.returncode == 0, done.stderr
    (again,) = find(site / "reports/latest")[0].results.cases
    assert again.verdict == "fail" and again.id in page.text_content(".cause")


def test_the_saved_reproducer_builds_and_finds_the_rule_broken(visit, site):
    cause = visit(REPORT).locator(".cause")
    cause.get_by_text("Reproducer in C").click()
    with cause.page.expect_download() as saving:
        cause.get_by_role("link", name="Save reproducer.c").click()
    saving.value.save_as(site / saving.value.suggested_filename)
    build, run = cause.locator("code", has_text="a.out").inner_text().split(" && ")

    assert shell(build, site).returncode == 0
    model = f"{TOP}/.venv/run/bin/python -m conformance.lab.shell --model mlx4"
    done = shell(f"{model} -- {run}", site)
    assert (done.returncode, done.stdout) == (1, "the rule was broken\n")
