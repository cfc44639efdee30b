"""`lab`: check on the host all that can be checked there, then hand over to the guests."""

from __future__ import annotations

import argparse
import shlex
from dataclasses import replace
from pathlib import Path

from conformance.commands.run import check_pytest_arguments, set_pytest_environment
from conformance.config.errors import UsageError
from conformance.config.flags import FLAGS
from conformance.config.options import parse_choice, parse_number, parse_options
from conformance.config.tables import parse_integer
from conformance.lab.command import run_lab
from conformance.lab.guests import DEFAULT_GUEST, GUESTS
from conformance.lab.recovery import REBOOTS
from conformance.plugin.plain import remote_specs
from conformance.plugin.plan import read_request
from conformance.render.folders import render_run
from conformance.results.folder import JOURNAL, link_latest, output_folder

SET_BY_THE_LAB = {
    "soft": "The lab makes its own soft devices. Leave out --soft, and choose with --device.",
    "peer": "The lab's guests reach no other host. Use --two-guests instead of --peer.",
}
FILES = ("config", "expect")


def main(arguments: argparse.Namespace) -> int:
    options = parse_options(vars(arguments))
    for name, message in SET_BY_THE_LAB.items():
        if getattr(options, name):
            raise UsageError(message)
    names = [name for text in arguments.guest or [DEFAULT_GUEST] for name in text.split(",")]
    guests = list(dict.fromkeys(parse_choice(name, "--guest", GUESTS) for name in names))
    loss = parse_number(arguments.loss.rstrip("% "), "--loss", 0, 50) if arguments.loss else 0.0
    reboots = REBOOTS if arguments.reboots is None else parse_integer(arguments.reboots)
    if reboots is None or reboots < 0:
        raise UsageError(f"--reboots must be a whole number from 0, not {arguments.reboots!r}.")
    two_guests = arguments.two_guests or arguments.loss is not None
    if two_guests and options.peer_process:
        raise UsageError("--two-guests and --peer-process both place the target. Keep one.")
    if len(options.expect) > 1:
        raise UsageError("The lab takes one --expect file. Join them into one.")
    options = read_request(options).options
    if arguments.pytest_arguments:
        set_pytest_environment(with_xdist=True)
        config = check_pytest_arguments(arguments.pytest_arguments)
        if config and remote_specs(config):
            raise UsageError("The lab's guests reach no other host. Use `run` with --tx.")

    for_replay = ["--loss", f"{loss:g}"] if loss else ["--two-guests"] if two_guests else []
    for_replay += options.arguments(["config", "peer-device", "lossy"])
    options = replace(options, lab_arguments=shlex.join(for_replay))
    run_arguments = options.arguments({flag.name for flag in FLAGS} - {"out", "resume", *FILES})
    if arguments.pytest_arguments:
        run_arguments += ["--", *arguments.pytest_arguments]
    files = {"--config": options.config, "--expect": next(iter(options.expect), None)}

    with output_folder(options.out, options.resume) as out:
        if options.resume:
            _check_layout(out, guests)
        try:
            return run_lab(
                guests,
                run_arguments,
                out,
                two_guests=two_guests,
                loss_percent=loss,
                files={option: path for option, path in files.items() if path},
                time_limit=options.duration,
                resume=options.resume,
                reboots=reboots,
            )
        finally:
            render_run(out)
            if options.out is None and any(out.iterdir()):
                link_latest(out)


def _check_layout(out: Path, guests: list[str]) -> None:
    """One guest's devices are straight in `out`, and those of several in a folder each."""
    in_folders = {path.parents[1].name for path in out.glob(f"*/*/{JOURNAL}")}
    several = len(guests) > 1
    if in_folders - set(guests if several else ()) or (several and any(out.glob(f"*/{JOURNAL}"))):
        raise UsageError(
            f"{out} holds a run of other guests. Resume with the same --guest options."
        )
