import os
import shutil
from types import SimpleNamespace

import pytest

from conformance.cli import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert "Traceback" not in err
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    names = os.environ.get("RDMA_CONFORMANCE_CHROMIUM", "chromium"), "chromium-browser"
    program = next(filter(None, map(shutil.which, (*names, "google-chrome"))), None)
    assert program, "Install Chromium, or name it in RDMA_CONFORMANCE_CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def visit(browser, site):
    """Opens a page, which must raise no error and ask for nothing but local pages."""
    problems, contexts = [], []

    def opened(name, **options):
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: message.type == "error" and problems.append(message))
        page.on("request", lambda each: each.url.startswith("file:") or problems.append(each))
        page.goto(f"{site.as_uri()}/{name}")
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not problems
