"""`run`: one pytest session for each port."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from conformance.config.errors import UsageError
from conformance.config.hosts import load_hosts
from conformance.config.options import parse_options
from conformance.plugin.controller import Controller
from conformance.plugin.inventory import PACKAGE, SUITES
from conformance.plugin.plain import LISTINGS, refuse_unavailable, remote_specs, run_remotely
from conformance.plugin.plan import Plan, Target
from conformance.plugin.run import Run, open_run
from conformance.render.progress import Progress, complain, say
from conformance.render.text import printable
from conformance.results.folder import PAGE, write_atomically
from conformance.results.wording import count
from conformance.setting import LAB_VARIABLE

COMMON_ARGUMENTS = (
    *("-c", os.devnull, f"--rootdir={PACKAGE}", f"--confcutdir={SUITES}"),
    *("--assert=plain", "-pno:cacheprovider"),
)
# Each of these costs time at start-up or in every case, and has no part in a verdict.
IDLE_PLUGINS = (
    *("terminal", "logging", "warnings", "faulthandler", "junitxml", "doctest", "unittest"),
    *("pastebin", "stepwise", "tmpdir", "legacypath", "unraisableexception", "threadexception"),
)
# Debian does not package it. A run then lacks its log of cases, and nothing else.
HAS_PYTEST_HTML = find_spec("pytest_html") is not None


def main(arguments: argparse.Namespace) -> int:
    options = parse_options(vars(arguments))
    extra: list[str] = arguments.pytest_arguments
    set_pytest_environment(with_xdist=options.jobs > 1 or bool(extra))
    config = check_pytest_arguments(extra)
    if config and (options.hosts or remote_specs(config)):
        return run_remotely(config, options)
    if options.hosts:
        from conformance.plugin.hosts import run_on_hosts

        return run_on_hosts(options, load_hosts(options.hosts), ())
    with open_run(options) as run:
        waiting = list(run.plan.targets)
        with contextlib.suppress(KeyboardInterrupt):
            while waiting and not (run.interrupts.seen or run.is_bad):
                _test(run, waiting[0], extra)
                tested = waiting.pop(0)
                say(run.summary(tested))
                if run.journals[tested.label].wedged and os.environ.get(LAB_VARIABLE):
                    # A damaged kernel would get the next device blamed, and a reboot is cheap.
                    for target in waiting:
                        run.journals[target.label].stop("It waits for the guest to reboot.")
                    break
                run.interrupts.resume()
        run.finish_all()
        for target in waiting:
            say(run.summary(target))
        for summary in run.summaries_of_untested():
            say(summary)
        status, explanation = run.status()
        say(printable(explanation))
    return status


def check_pytest_arguments(extra: Sequence[str]) -> pytest.Config | None:
    """Refuse a mistake now, before any device is opened and any folder made."""
    if not extra:
        return None
    parsed = []

    class Check:
        @pytest.hookimpl(tryfirst=True)
        def pytest_cmdline_main(self, config: pytest.Config) -> int:
            parsed.append(config)
            refuse_unavailable(config)
            if config.getoption("file_or_dir"):
                raise UsageError(
                    "Only options may follow `--`. Select with --suite, --rule or --case."
                )
            if config.getoption("htmlpath", None):
                raise UsageError("`run` writes a page for each device itself. Leave out --html.")
            if any(config.getoption(name, False) for name in (*LISTINGS, "help", "version")):
                raise UsageError("These pytest options run no case. Try `rdma-conformance list`.")
            return 0

    errors = io.StringIO()
    with contextlib.redirect_stderr(errors):
        status = pytest.main([*COMMON_ARGUMENTS, *extra], plugins=[Check()])
    if status:
        cause = errors.getvalue().rpartition("error: ")[2].strip().partition("\n")[0]
        raise UsageError(
            f"pytest refuses what follows `--`: {cause}. `pytest --help` lists its options."
        )
    return parsed[0] if parsed else None


def set_pytest_environment(with_xdist: bool) -> None:
    """Keep the user's pytest settings out, here and in the workers."""
    plugins = ["pytest_html.plugin"] * HAS_PYTEST_HTML + ["xdist.plugin"] * with_xdist
    os.environ.pop("PYTEST_ADDOPTS", None)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    os.environ["PYTEST_PLUGINS"] = ",".join(plugins)


def _test(run: Run, target: Target, extra: Sequence[str]) -> None:
    options, cases, journal = run.plan.options, run.plan.cases, run.journals[target.label]
    if journal.was_finished and ((journal.folder / PAGE).exists() or not HAS_PYTEST_HTML):
        run.finish(target)
        return
    if options.duration:
        options = replace(options, duration=options.duration / len(run.plan.targets))
    arguments = [*COMMON_ARGUMENTS, "-p", "conformance.plugin.entry"]
    if options.jobs > 1:
        arguments.append(f"--numprocesses={options.jobs}")
    # Whoever passes arguments to pytest gets its own output too.
    arguments += extra or [f"-pno:{name}" for name in IDLE_PLUGINS]
    folders = dict.fromkeys(str(SUITES / case.file.partition("/")[0]) for case in cases)
    arguments += [str(SUITES)] if any(case.extension for case in cases) else folders

    title = f"Testing {target.title}: {count(len(cases), 'case')}, {options.profile} profile"
    say(printable(f"{title}, resumed after {len(target.done)}" if target.done else title))
    left = len(cases) if options.in_rounds else len(cases) - len(target.done)
    progress = None if extra else Progress(target.title, max(left, 1))
    plan = Plan(options, cases, [target], watched=bool(extra), spent=run.spent(target))
    controller = Controller(run, plan, progress)
    with tempfile.TemporaryDirectory(prefix="rdma-conformance-") as scratch:
        # Not straight into --out: pytest-html would expand any $ in that path.
        page = Path(scratch, PAGE)
        if HAS_PYTEST_HTML:
            arguments += [f"--html={page}", "--self-contained-html"]
            arguments += ["-o", "render_collapsed=passed,skipped"]
        pytest.main(arguments, plugins=[controller])
        run.interrupts.defer()
        run.finish(target)
        try:
            if HAS_PYTEST_HTML:
                write_atomically(journal.folder / PAGE, page.read_bytes())
        except OSError as error:
            complain(f"Cannot write the page of {target.label}: {error.strerror}.")
