"""The command line. Each command's module is imported only when it is used."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from conformance import __version__
from conformance.commands import bisect
from conformance.config.candidate_flags import add_candidate_flags
from conformance.config.errors import UsageError, suggest
from conformance.config.flags import FLAGS, add_flags
from conformance.render.refusal import guarded

COMMANDS = {
    "run": "test this host's devices",
    "lab": "test rxe and siw in a guest, or libmlx4 and libmlx5 on a model, with no hardware",
    "devices": "show this host's ports, and whether each can be tested",
    "list": "show the rules, or the cases",
    "explain": "show a rule's statement, basis, sources, cases and known deviations",
    "report": "make the reports of earlier runs again, and set them side by side",
    "diff": "show what changed between two runs; exit 1 on a regression or lost coverage",
    "history": "show many runs on one page: where each failure began, and what flips",
    "reproduce": "write a failure as a C program that needs nothing of this suite",
    "bug": "print a failure as a mail for linux-rdma; it sends nothing",
    "kcidb": "write results as a KCIDB report for KernelCI; it sends nothing",
    "draft": "draft a file for --expect from a run's new failures",
}
EXIT_STATUSES = (
    "Exit status: 0 no surprise; 1 a failure that no expectation covers; 2 wrong usage; "
    "3 no usable verdict."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    top = _Parser(
        prog="rdma-conformance",
        description="The conformance suite for RDMA providers.",
        epilog=EXIT_STATUSES,
        allow_abbrev=False,
    )
    top.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    group = top.add_subparsers(dest="command", metavar="COMMAND", required=True)
    commands: dict[str, argparse.ArgumentParser] = {
        name: group.add_parser(
            name, help=text, description=f"{text[0].upper()}{text[1:]}.", allow_abbrev=False
        )
        for name, text in COMMANDS.items()
    }
    lab = commands["lab"].add_argument
    lab(
        "--guest",
        action="append",
        metavar="NAME",
        help="the Debian release to boot; may be repeated",
    )
    lab(
        "--model",
        action="append",
        metavar="mlx5|mlx5-roce|mlx4",
        help="run the real library over this software adapter, with no guest; may be repeated",
    )
    add_candidate_flags(lab)
    lab("--two-guests", action="store_true", help="run the target in a second guest")
    lab("--loss", metavar="PERCENT", help="lose packets between two guests")
    lab("--reboots", metavar="N", help="resume a lost guest at most this often (default: 30)")
    for name in ("run", "lab"):
        # The lab sets these itself, and says so to whoever tries.
        hidden = ("soft", "peer", "peer-python", "hosts") if name == "lab" else ()
        flags = [f._replace(help=argparse.SUPPRESS) if f.name in hidden else f for f in FLAGS]
        add_flags(commands[name].add_argument, flags)
        commands[name].usage = "%(prog)s [OPTIONS] [-- PYTEST OPTIONS]"
        commands[name].epilog = EXIT_STATUSES
    add_flags(commands["devices"].add_argument, [f for f in FLAGS if f.name == "config"])
    selecting = [f for f in FLAGS if f.name in ("suite", "rule", "case", "profile")]
    add_flags(commands["list"].add_argument, selecting)
    commands["list"].add_argument("--cases", action="store_true", help="print the cases' ids")
    commands["explain"].add_argument("rule", metavar="RULE", help="a rule's id; globs work")
    _add_result_arguments(commands)
    return top, commands


def _add_result_arguments(commands: dict[str, argparse.ArgumentParser]) -> None:
    def path(text: str) -> Path:
        if not text:
            raise argparse.ArgumentTypeError("the path is empty")
        return Path(os.path.expanduser(text))

    results = "a run's folder, a port's folder or a results file"
    report, diff, draft = (commands[name].add_argument for name in ("report", "diff", "draft"))
    for add in (report, draft):
        add("results", nargs="+", type=path, metavar="DIR", help=results)
    report("--out", type=path, metavar="DIR", help="write here (default: beside the results)")
    report("--since", type=path, metavar="OLD", help="also show what changed since this run")
    for add in (report, diff):
        add_flags(add, [f for f in FLAGS if f.name in ("expect", "no-builtin-deviations")])
    draft("--out", type=path, metavar="FILE", help="a new file (default: standard output)")
    for add in (commands[name].add_argument for name in ("reproduce", "bug")):
        add("results", type=path, metavar="DIR", help=results)
        add("--case", required=True, metavar="ID", help="the case that failed; globs work")
        add("--device", metavar="NAME", help="where it failed, if that was on several")
    written = "the file to write (default: standard output)"
    commands["reproduce"].add_argument("--out", type=path, metavar="FILE.c", help=written)
    history = commands["history"].add_argument
    history("results", nargs="+", type=path, metavar="DIR", help="a run, or a folder of runs")
    history("--out", type=path, required=True, metavar="DIR", help="write the page and JSON here")
    kcidb = commands["kcidb"].add_argument
    kcidb("results", nargs="+", type=path, metavar="DIR", help=results)
    kcidb("--origin", required=True, metavar="NAME", help="your CI system's name at KernelCI")
    kcidb("--build-id", metavar="ORIGIN:ID", help="the kernel's build, if KernelCI has it already")
    kcidb("--tree", metavar="NAME", help="the kernel's tree, such as mainline")
    kcidb("--repository", metavar="URL", help="the https address of the kernel's repository")
    kcidb("--commit", metavar="HASH", help="the kernel's commit")
    kcidb("--with-security", action="store_true", help="keep failures that may be security matters")
    kcidb("--out", type=path, metavar="FILE", help="a new file (default: standard output)")
    diff("--json", action="store_true", help="print JSON in place of text")
    diff("old", type=path, metavar="OLD", help=results)
    diff("new", type=path, metavar="NEW", help="the same, of the later run")


def _dispatch(words: list[str]) -> int:
    top, commands = parsers()
    if not words:
        raise UsageError(f"Name a command: {', '.join(COMMANDS)}. See `{top.prog} --help`.")
    if not words[0].startswith("-") and words[0] not in COMMANDS:
        raise UsageError(f"There is no command {words[0]!r}. {suggest(words[0], COMMANDS)}")
    if words[0] not in (*COMMANDS, "-h", "--help", "--version"):
        raise UsageError(f"Name a command before the options, as in `{top.prog} run {words[0]}`.")
    for_git = bisect.answers_git(words)
    for_pytest: list[str] = []
    if words[0] in ("run", "lab") and "--" in words:
        split = words.index("--")
        words, for_pytest = words[:split], words[split + 1 :]
    arguments, unknown = top.parse_known_args(words)
    if unknown:
        command = commands[arguments.command]
        options = [option for action in command._actions for option in action.option_strings]
        word = unknown[0].partition("=")[0]
        hint = suggest(word, options, f"See `{command.prog} --help`.")
        raise UsageError(f"`{arguments.command}` does not take {word!r}. {hint}")
    arguments.pytest_arguments = for_pytest
    if for_git and getattr(arguments, "bisect", False) and not arguments.resume:
        arguments.out = arguments.out and list(map(bisect.unused_out, arguments.out))
    return int(importlib.import_module(f"conformance.commands.{arguments.command}").main(arguments))


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    status = guarded(lambda: _dispatch(words))
    return bisect.status_for_git(status) if bisect.answers_git(words) else status
