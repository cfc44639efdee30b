"""What pytest loads. It adds the --rdma-* options, and is idle unless the suite is named."""

from __future__ import annotations

from pathlib import Path

import pytest

from conformance.config.flags import FLAGS, add_flags
from conformance.plugin import internals
from conformance.plugin.keys import ACTIVE, CONTROLLER, PREFIX, WORKER_INPUT

# --jobs is -n. pytest has exit statuses of its own, which git would take for "bad".
TWINS = [flag for flag in FLAGS if flag.name not in ("jobs", "bisect", "lab-arguments")]


def pytest_addoption(parser: pytest.Parser) -> None:
    add_flags(parser.getgroup("rdma-conformance").addoption, TWINS, PREFIX)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    worker_input = getattr(config, "workerinput", None)
    if worker_input is not None:
        if WORKER_INPUT in worker_input:
            from conformance.plugin.worker import start_worker

            _activate(config)
            start_worker(config, worker_input[WORKER_INPUT])
        return None
    if config.pluginmanager.has_plugin(CONTROLLER):  # `rdma-conformance run` has set it all up
        _activate(config)
        return None
    if config.getoption("help", False) or config.getoption("version", 0):
        return None
    ours = [_names_the_suite(config, argument) for argument in config.args]
    if not any(ours) and not any(config.getoption(f"rdma_{flag.field}") for flag in TWINS):
        return None

    from conformance.plugin.plain import start

    _activate(config)
    return start(config, only_the_suite=bool(ours) and all(ours))


def _names_the_suite(config: pytest.Config, argument: str) -> bool:
    name = argument.partition("::")[0]
    if config.getoption("pyargs", False) and name.partition(".")[0] == "conformance":
        return True
    package = Path(__file__).resolve().parents[1]
    return (config.invocation_params.dir / name).resolve().is_relative_to(package)


def _activate(config: pytest.Config) -> None:
    config.stash[ACTIVE] = True
    # Rewritten assertions take the repr of their operands, which verbs objects may not survive.
    internals.stop_rewriting_assertions()
