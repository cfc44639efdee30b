"""`rdma-conformance lab`: run the suite in guests and bring back its reports."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from conformance.config.flags import PROGRAM_VARIABLE
from conformance.lab import recovery
from conformance.lab.architectures import ARCHITECTURES
from conformance.lab.candidate import STOCK, Candidate
from conformance.lab.equip import equip
from conformance.lab.guests import DEFAULT_GUEST, GUESTS
from conformance.lab.host import say, termination_as_interrupt
from conformance.lab.job import PEER, SHARE, Job
from conformance.lab.machine import GuestDied, GuestLost, Interrupted, run_job
from conformance.lab.qemu import find_qemu, use_kvm
from conformance.outcome import SetupError
from conformance.render import progress
from conformance.render.summary import summarize
from conformance.results.folder import RESULTS
from conformance.results.status import gravest
from conformance.results.wording import count

_FRUITLESS_BOOTS = 2
_SURPRISE, _USAGE, _NO_VERDICT = 1, 2, 3
# A last resort: `run` ends a case that hangs, and a frozen guest shows by its heartbeat.
_SECONDS_FOR_A_RUN = 4 * 3600.0


def run_lab(
    guests: Sequence[str],
    run_args: Sequence[str],
    out: Path,
    *,
    two_guests: bool = False,
    loss_percent: float = 0.0,
    files: Mapping[str, Path] = MappingProxyType({}),
    candidate: Candidate = STOCK,
    time_limit: float | None = None,
    resume: bool = False,
    reboots: int = recovery.REBOOTS,
) -> int:
    """Run `run` with `run_args` in each guest in turn, and return the gravest exit status.

    `files` maps an option of `run` to the host's file for it. `time_limit` is the duration
    that the run was asked to last, in seconds.
    """
    names = list(dict.fromkeys(guests)) or [DEFAULT_GUEST]
    for name in names:
        if name not in GUESTS:
            raise SetupError(f"there is no guest {name!r}. Choose from {', '.join(GUESTS)}.")
    find_qemu(ARCHITECTURES[candidate.arch])
    carried = {option: f"/root/{option.lstrip('-')}/{file.name}" for option, file in files.items()}
    arguments = [*(word for pair in carried.items() for word in pair), *run_args]
    # The two devices may take their turns at the duration.
    timeout = _SECONDS_FOR_A_RUN + 2 * (time_limit or 0.0)
    guest_files = {carried[option]: file for option, file in files.items()}
    template = Job(
        arguments,
        soft=two_guests,
        pair=two_guests,
        loss_percent=loss_percent,
        timeout=timeout,
        files=guest_files,
    )
    statuses, folder = [], out
    try:
        with termination_as_interrupt():
            for name in names:
                folder = out / name if len(names) > 1 else out
                try:
                    job = equip(replace(template, guest=name), candidate)
                    statuses.append(_run_in(job, folder, resume, reboots))
                except GuestLost as loss:
                    say(str(loss))
                    statuses.append(_cut_short(loss.status, folder))
                except SetupError as error:
                    if len(names) == 1:
                        raise
                    say(str(error))
                    statuses.append(_NO_VERDICT)
                if statuses[-1] == _USAGE:
                    break
    except KeyboardInterrupt as stop:
        say("interrupted")
        statuses.append(_cut_short(stop.status if isinstance(stop, Interrupted) else None, folder))
    return gravest(statuses)


def _cut_short(status: int | None, out: Path) -> int:
    return _SURPRISE if status == _SURPRISE or recovery.surprised(out) else _NO_VERDICT


def run_command(job: Job, kinds: Sequence[str]) -> list[str]:
    """The whole command line, given a job whose command is only the user's arguments."""
    arguments = list(job.command)
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    if not job.pair:
        devices = ["--soft", ",".join(kinds)]
    else:
        devices = ["--peer", PEER, *(["--lossy"] if job.loss_percent else [])]
        if not any(word.partition("=")[0] == "--device" for word in options):
            devices += [word for kind in kinds for word in ("--device", f"{kind}0")]
    return ["rdma-conformance", "run", *devices, "--disruptive", "--out", SHARE, *arguments]


def _run_in(job: Job, folder: Path, resume: bool, reboots: int) -> int:
    kinds = job.kinds or ()
    for kind in {"rxe", "siw"}.difference(kinds):
        say(f"{job.guest}'s kernel has no {kind}, so that is not tested")
    folder.mkdir(exist_ok=True)
    what = f"two {job.guest} guests" if job.pair else job.guest
    means = "KVM" if use_kvm(ARCHITECTURES[job.arch]) else "software emulation"
    say(f"booting {what} with {means}")
    job = replace(
        job,
        timeout=job.timeout * job.slowdown,
        share=folder,
        console=folder / "console.log",
        environment={
            **job.environment,
            "RDMA_CONFORMANCE_LAB": job.guest,
            "RDMA_CONFORMANCE_OUT_LABEL": str(folder),
            PROGRAM_VARIABLE: os.environ.get(PROGRAM_VARIABLE, ""),
        },
    )
    try:
        return _boot_until_done(job, kinds, folder, resume, reboots)
    except (KeyboardInterrupt, GuestLost):
        recovery.note_stop(folder, "The lab stopped the guest.")
        raise
    finally:
        for device, results in recovery.conclude(folder).items():
            progress.say(summarize(device.name, results, [str(device / RESULTS)]))


def _boot_until_done(job: Job, kinds: Sequence[str], out: Path, resume: bool, reboots: int) -> int:
    deadline = time.monotonic() + job.timeout
    fruitless, unexplained = 0, False
    recovery.keep_consoles(out)
    for boot in itertools.count():
        before = recovery.progress(out)
        arguments = ["--resume", *job.command] if resume or boot else job.command
        command = run_command(replace(job, command=arguments), kinds)
        left = max(1.0, round(deadline - time.monotonic()))
        from_outside, spoilt = False, {}
        try:
            status = run_job(replace(job, command=command, timeout=left))
            cause = f"the runner died with status {status}" if status > _NO_VERDICT else None
        except GuestDied as death:
            status, cause = _NO_VERDICT, death.cause
            from_outside = death.from_outside
        if cause and from_outside:
            spoilt = recovery.note_fault(out, cause)
        elif cause:
            unexplained |= not recovery.note_loss(out, cause)
        elif status != _USAGE and recovery.wedged(out):
            cause = "a device stopped working"
        elif unexplained and not status:
            say(f"{job.guest} died outside any case, so this run is no clean pass")
            return _NO_VERDICT
        else:
            return status
        fruitless = fruitless + 1 if recovery.progress(out) == before else 0
        kept = recovery.keep_consoles(out)
        say(f"{job.guest}: {cause}" + (f". See the console in {kept}" if kept else ""))
        if boot >= reboots or fruitless >= _FRUITLESS_BOOTS:
            break
        recovery.keep_errors(spoilt)
        say(f"rebooting {job.guest} to resume ({boot + 1} of at most {reboots})")
    why = "no case got further" if boot < reboots else "that is all that --reboots allows"
    say(f"giving up on {job.guest} after {count(boot + 1, 'boot')}: {why}. --resume carries on")
    return _cut_short(status, out)
