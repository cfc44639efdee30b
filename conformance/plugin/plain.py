"""Starting a run under plain pytest."""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace
from pathlib import Path

import pytest

from conformance.config.errors import UsageError
from conformance.config.hosts import load_hosts
from conformance.config.options import ONE_HOST, Options, parse_options
from conformance.plugin import internals
from conformance.plugin.collect import Collector
from conformance.plugin.controller import Conclusion, Controller
from conformance.plugin.keys import PREFIX
from conformance.plugin.plan import Plan, read_request
from conformance.plugin.run import open_run
from conformance.render.refusal import guarded

# These pytest options run no case, so they need no device.
LISTINGS = ("collectonly", "markers", "showfixtures", "show_fixtures_per_test")
# These would have to reach into the child that runs the cases.
UNAVAILABLE = {
    "usepdb": "--pdb",
    "trace": "--trace",
    "setuponly": "--setup-only",
    "setupplan": "--setup-plan",
}


def start(config: pytest.Config, only_the_suite: bool) -> int | None:
    """None if pytest may go on, or else the exit status."""
    return guarded(lambda: _start(config, only_the_suite))


def refuse_unavailable(config: pytest.Config) -> None:
    for name, option in UNAVAILABLE.items():
        if config.getoption(name, False):
            raise UsageError(f"Cases run in a child process, where {option} cannot work. Use -s.")
    if config.getoption("dist", None) == "each" and not remote_specs(config):
        raise UsageError(
            "--dist each would give a case several verdicts on one port. Leave it out."
        )


def remote_specs(config: pytest.Config) -> list[str]:
    """What --tx was given, unless it is all local."""
    specs = internals.given_tx(config)
    local = (re.match(r"([0-9]+\*)?popen(//|$)", spec) for spec in specs)
    return [] if all(local) else specs


def run_remotely(config: pytest.Config, options: Options) -> int:
    from conformance.plugin.hosts import parse_hosts, run_on_hosts

    if options.bisect:
        raise UsageError(ONE_HOST)
    if options.hosts and remote_specs(config):
        raise UsageError("The inventory and --tx both name hosts. Keep one.")
    if config.getoption("htmlpath", None) or config.getoption("xmlpath", None):
        raise UsageError(
            "With several hosts, each device's folder gets its own page. Leave out --html and "
            "--junitxml, and use `rdma-conformance report` on the results."
        )
    passed_on = [
        word
        for name, option in (("keyword", "-k"), ("markexpr", "-m"), ("maxfail", "--maxfail"))
        if config.getoption(name, None)
        for word in (option, str(config.getoption(name)))
    ]
    passed_on += [f"--deselect={each}" for each in config.getoption("deselect", None) or ()]
    workers = config.getoption("numprocesses", None)
    if isinstance(workers, int) and workers > 1:
        options = replace(options, jobs=workers)
    hosts = load_hosts(options.hosts) if options.hosts else parse_hosts(remote_specs(config))
    return run_on_hosts(options, hosts, passed_on)


def _start(config: pytest.Config, only_the_suite: bool) -> int | None:
    if not only_the_suite:
        raise UsageError(
            "Name the suite, and nothing besides: `pytest conformance` in a checkout, or "
            "`pytest --pyargs conformance` when it is installed."
        )
    refuse_unavailable(config)
    options = parse_options(vars(config.option), PREFIX)
    if any(config.getoption(name, False) for name in LISTINGS):
        config.pluginmanager.register(Collector(Plan(options, read_request(options).cases, [])))
        return None
    if options.hosts or remote_specs(config):
        if any(Path(argument).name != "conformance" for argument in config.args):
            raise UsageError(
                "With several hosts, name the whole suite, and select with --rdma-suite."
            )
        return run_remotely(config, options)
    workers = config.getoption("numprocesses", None)
    if isinstance(workers, int) and workers > 1:
        options = replace(options, jobs=workers)
    held = contextlib.ExitStack()
    run = held.enter_context(open_run(options))
    config.add_cleanup(held.close)
    config.pluginmanager.register(Controller(run, run.plan))
    config.pluginmanager.register(Conclusion(run))
    return None
