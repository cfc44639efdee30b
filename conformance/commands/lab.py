"""`lab`: check on the host all that can be checked there, then hand over to guests and models."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from conformance.commands.run import check_pytest_arguments, set_pytest_environment
from conformance.config.errors import UsageError
from conformance.config.flags import FLAGS
from conformance.config.options import Options, parse_choice, parse_number, parse_options
from conformance.config.tables import parse_integer
from conformance.lab.candidate import Candidate, parse_candidate
from conformance.lab.command import run_lab
from conformance.lab.guests import DEFAULT_GUEST, GUESTS
from conformance.lab.host import say
from conformance.lab.job import Job
from conformance.lab.model_run import run_models
from conformance.lab.models import MODELS
from conformance.lab.rdma_core import build_tree
from conformance.lab.recovery import REBOOTS, surprised
from conformance.plugin.plain import remote_specs
from conformance.plugin.plan import read_request
from conformance.render.folders import render_run
from conformance.results.folder import JOURNAL, MODELS_FOLDER, link_latest, output_folder
from conformance.results.status import NO_VERDICT, SURPRISE, WRONG_USAGE, gravest
from conformance.verbs import discovery

SET_BY_THE_LAB = {
    "soft": "The lab makes its own soft devices. Leave out --soft, and choose with --device.",
    "peer": "The lab's guests reach no other host. Use --two-guests instead of --peer.",
    "hosts": "The lab's guests reach no other host. Use `run` with --hosts.",
}
FILES = ("config", "expect")
FOR_GUESTS = (
    "two_guests",
    "loss",
    "reboots",
    "patch",
    "module",
    "deb",
    "kernel",
    "debug_kernel",
    "arch",
)

# Takes the options with their seed and the folder, and gives the exit status.
Part = Callable[[Options, Path], int]


def main(arguments: argparse.Namespace) -> int:
    options = parse_options(vars(arguments))
    for name, message in SET_BY_THE_LAB.items():
        if getattr(options, name):
            raise UsageError(message)
    models = _choices(arguments.model, "--model", MODELS)
    guests = _choices(arguments.guest or ([] if models else [DEFAULT_GUEST]), "--guest", GUESTS)
    candidate = parse_candidate(arguments)
    in_guests = _for_guests(arguments, options, guests, candidate)
    options = read_request(options).options
    if arguments.pytest_arguments:
        set_pytest_environment(with_xdist=True)
        config = check_pytest_arguments(arguments.pytest_arguments)
        if config and remote_specs(config):
            raise UsageError("The lab's guests reach no other host. Use `run` with --tx.")
    on_models = _for_models(arguments, models, candidate.rdma_core)

    statuses = []
    with output_folder(options.out, options.resume) as out:
        if options.resume:
            _check_layout(out, guests, models)
        # A guest's devices lie where they would without the models.
        of_models = out / MODELS_FOLDER if guests else out
        try:
            if on_models:
                statuses.append(on_models(options, of_models))
            if in_guests and WRONG_USAGE not in statuses:
                statuses.append(in_guests(options, out))
        except KeyboardInterrupt:
            say("interrupted")
            statuses += [SURPRISE if surprised(of_models / name) else NO_VERDICT for name in models]
        finally:
            render_run(out)
            if options.out is None and any(out.iterdir()):
                link_latest(out)
    return gravest(statuses)


def _choices(given: Sequence[str] | None, option: str, known: Collection[str]) -> list[str]:
    names = (name for text in given or () for name in text.split(","))
    return list(dict.fromkeys(parse_choice(name, option, known) for name in names))


def _run_arguments(
    arguments: argparse.Namespace, options: Options, own: Sequence[str], but: Sequence[str]
) -> list[str]:
    """`own` are the lab's options that a replay needs."""
    for_replay = [*own, *options.arguments(["config", "peer-device", "lossy"])]
    options = replace(options, lab_arguments=shlex.join(for_replay))
    words = options.arguments({flag.name for flag in FLAGS} - {"out", *but})
    return [*words, "--", *arguments.pytest_arguments] if arguments.pytest_arguments else words


def _for_models(arguments: argparse.Namespace, names: list[str], tree: Path | None) -> Part | None:
    if not names:
        return None
    discovery.require_pyverbs()
    models = [MODELS[name] for name in names]
    libraries = build_tree(tree, [model.family for model in models]).environment if tree else {}

    def run(options: Options, out: Path) -> int:
        words = _run_arguments(arguments, options, ["--rdma-core", str(tree)] if tree else [], ())
        return run_models(models, words, out, options.seed or 0, libraries)

    return run


def _for_guests(
    arguments: argparse.Namespace, options: Options, guests: list[str], candidate: Candidate
) -> Part | None:
    if not guests:
        for name in FOR_GUESTS:
            if getattr(arguments, name) not in (None, False):
                option = f"--{name.replace('_', '-')}"
                raise UsageError(f"{option} is for guests. Leave it out, or add --guest.")
        return None
    loss = parse_number(arguments.loss.rstrip("% "), "--loss", 0, 50) if arguments.loss else 0.0
    reboots = REBOOTS if arguments.reboots is None else parse_integer(arguments.reboots)
    if reboots is None or reboots < 0:
        raise UsageError(f"--reboots must be a whole number from 0, not {arguments.reboots!r}.")
    two_guests = arguments.two_guests or arguments.loss is not None
    if two_guests and options.peer_process:
        raise UsageError("--two-guests and --peer-process both place the target. Keep one.")
    if len(options.expect) > 1:
        raise UsageError("The lab takes one --expect file. Join them into one.")
    own = ["--loss", f"{loss:g}"] if loss else ["--two-guests"] if two_guests else []
    own += candidate.arguments()
    boot = partial(run_lab, two_guests=two_guests, loss_percent=loss, reboots=reboots)

    def run(options: Options, out: Path) -> int:
        # lockdep reports once a boot, so its report could not be traced to one of two cases.
        if not (
            two_guests or arguments.jobs or arguments.pytest_arguments or candidate.debug_kernel
        ):
            options = replace(options, jobs=_usual_jobs(options))
        files = {"--config": options.config, "--expect": next(iter(options.expect), None)}
        return boot(
            guests,
            _run_arguments(arguments, options, own, ("resume", *FILES)),
            out,
            files={option: path for option, path in files.items() if path},
            candidate=candidate,
            time_limit=options.duration,
            resume=options.resume,
        )

    return run


def _usual_jobs(options: Options) -> int:
    """One for each of a guest's CPUs, where the run is long enough to repay their start."""
    narrowed = options.suite or options.rule or options.case
    return Job.cpus if options.profile != "soak" and not narrowed else 1


def _check_layout(out: Path, guests: list[str], models: list[str]) -> None:
    """One guest's devices are straight in `out`. Anything else has a folder of its own."""
    in_folders = {path.parents[1].name for path in out.glob(f"*/*/{JOURNAL}")}
    apart = len(guests) != 1
    due = set(guests or models) if apart else set()
    if in_folders - due or (apart and any(out.glob(f"*/{JOURNAL}"))):
        raise UsageError(
            f"{out} holds a run of other guests or models. "
            "Resume with the same --guest and --model options."
        )
