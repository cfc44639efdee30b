"""One run from start to end: its folder, its devices' journals, its summary and its status."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from conformance import __version__
from conformance.config.options import Options
from conformance.config.ports import port_label
from conformance.plugin.plan import (
    Plan,
    Request,
    Target,
    Untested,
    find_targets,
    read_request,
)
from conformance.plugin.processes import Interrupts
from conformance.plugin.resume import check_same, histories, stored_cases
from conformance.render.progress import complain
from conformance.render.run import Reports
from conformance.render.summary import summarize
from conformance.results import bisect
from conformance.results.expectations import explanation
from conformance.results.folder import (
    PAGE,
    REPORT,
    RESULTS,
    cannot_write,
    device_folder_name,
    link_latest,
    output_folder,
)
from conformance.results.history import History
from conformance.results.journal import Journal, now, recover, write_results
from conformance.results.model import FAILURES, CaseResult, DeviceResults
from conformance.results.status import exit_status
from conformance.results.wording import count
from conformance.setting import LAB_VARIABLE, Fabric, Peer, Port

INTERRUPTED = "The run was interrupted."


class Run:
    def __init__(
        self,
        request: Request,
        out: Path,
        targets: list[Target],
        untested: list[Untested],
        interrupts: Interrupts,
    ) -> None:
        self.plan = Plan(request.options, request.cases, targets)
        self.interrupts = interrupts
        self._required, self._out = request.required, out
        self._untested = {port_label(each.port): each for each in untested}
        self._results: dict[str, DeviceResults] = {}
        self._expectations = request.expectations
        # A guest is slow, so the lab makes its reports on the host.
        self._reports = Reports(out, wanted=not os.environ.get(LAB_VARIABLE))
        self._ports = sorted([*(target.label for target in targets), *self._untested])
        self._cases = {case.id: case for case in request.cases}
        earlier = histories(out) if request.options.resume else {}
        for name, history in earlier.items():
            # Before anything is written. Any target will show that the ports differ.
            target = next((each for each in targets if _folder_name(each.port) == name), None)
            if target is None and history.run.get("ports") == self._ports:
                continue  # it cannot be tested now, which has been said
            facts = target.facts if target else history.facts
            run = self._describe((target or targets[0]).fabric, (target or targets[0]).peer)
            check_same(history, out / name, run, facts, list(self._cases))
        self.journals = {
            target.label: self._journal(target, earlier.get(_folder_name(target.port)))
            for target in targets
        }
        for label, each in self._untested.items():
            self._results[label] = self._write_untested(each, earlier.get(_folder_name(each.port)))
        self.plan = replace(self.plan, targets=[self._carry_on(target) for target in targets])
        self.plan = replace(self.plan, spent=sum(map(self.spent, targets)))
        self.is_bad = False
        for journal in self.journals.values():
            self.stop_if_bad([*journal.results.values(), *journal.findings.values()])

    def stop_if_bad(self, results: Iterable[CaseResult]) -> None:
        """Under --bisect, one failure answers the question for every port."""
        if self.plan.options.bisect and any(result.verdict in FAILURES for result in results):
            self.is_bad = True
            for journal in self.journals.values():
                journal.stop(bisect.STOPPED)

    def spent(self, target: Target) -> float:
        """How long the port's cases ran before the run was resumed."""
        earlier = self.journals[target.label].earlier
        seconds = sum(result.duration or 0.0 for result in earlier.results.values())
        return seconds / int(earlier.run.get("jobs", 1))

    def remark(self, label: str, text: str) -> None:
        if not any(text in journal.remarks for journal in self.journals.values()):
            complain(text)
        self.journals[label].remark(text)

    def blame(self, target: Target, result: CaseResult) -> CaseResult:
        """Adds what a journal alone cannot tell of a case in which the run died."""
        case = self._cases[result.id]
        result.params = case.params
        result.evidence["replay"] = self.plan.replay(target, case, result.round or 1)
        result.known = explanation(result, target.deviations)
        return result

    def snapshot(self, target: Target) -> DeviceResults:
        return self._expectations.reviewed(self.journals[target.label].snapshot(self._required))

    def finish(self, target: Target) -> None:
        """Write the device's results.json, unless that is done."""
        if target.label in self._results:
            return
        journal = self.journals[target.label]
        if leaks := sum("leaked" in result.evidence for result in journal.results.values()):
            text = f"{count(leaks, 'case')} left QPs, CQs or regions on {target.label}"
            self.remark(target.label, f"{text}: see `leaked` in the evidence.")
        results = self._results[target.label] = self.snapshot(target)
        try:
            journal.close(results)
        except OSError as error:
            reason = f"Cannot write {journal.folder / RESULTS}: {error.strerror}."
            results.run.update(complete=False, stopped=reason)

    def finish_all(self) -> None:
        self.interrupts.defer()
        for target in self.plan.targets:
            if self.interrupts.seen and target.label not in self._results:
                self.journals[target.label].stop(INTERRUPTED)
            self.finish(target)
        for results in self._results.values():
            self._reports.add(results, self._folder(results))
        self._reports.close()

    def summary(self, target: Target) -> str:
        return self._summary(self._results[target.label])

    def summaries_of_untested(self) -> list[str]:
        return [self._summary(self._results[label]) for label in self._untested]

    @property
    def results(self) -> list[DeviceResults]:
        """Of the ports that are done with."""
        return list(self._results.values())

    def _folder(self, results: DeviceResults) -> Path:
        return self._out / device_folder_name(results.device["name"], results.device["port"])

    def _summary(self, results: DeviceResults) -> str:
        folder = self._folder(results)
        self._reports.add(results, folder)
        shown = Path(os.environ.get("RDMA_CONFORMANCE_OUT_LABEL") or self._out, folder.name)
        files = [str(shown / name) for name in (REPORT, RESULTS, PAGE) if (folder / name).exists()]
        return summarize(results.label, results, files)

    def status(self) -> tuple[int, str]:
        """The exit status, and a line that explains it."""
        options = self.plan.options
        untested = [label for label in self._untested if not self._results[label].run["complete"]]
        if options.bisect:
            status, reason = bisect.verdict(self.results, untested)
            return status, f"{reason} (seed {options.seed})."
        status, reason = exit_status(self.results, options.strict, untested)
        return status, f"Exit status {status}: {reason} (seed {options.seed})."

    def _describe(self, fabric: Fabric, peer: Peer) -> dict[str, Any]:
        return describe(self.plan.options, self._ports, fabric, peer)

    def _journal(self, target: Target, earlier: History | None) -> Journal:
        cases = (case.result("not-run") for case in self.plan.cases)
        folder = self._out / _folder_name(target.port)
        device, run = (
            describe_device(target.port, target.provider),
            self._describe(target.fabric, target.peer),
        )
        journal = Journal(folder, device, run, target.facts, cases, earlier)
        if earlier:
            journal.resume(lambda result: self.blame(target, result), stored_cases(folder))
            for result in journal.results.values():
                result.known = explanation(result, target.deviations)
        return journal

    def _write_untested(self, port: Untested, earlier: History | None) -> DeviceResults:
        """Every output must show the port, or the others' would pass for the whole run."""
        folder = self._out / _folder_name(port.port)
        if earlier:
            results = recover(folder)
            results.cases = stored_cases(folder) or results.cases
        else:
            run = {**self._describe(Fabric(), Peer()), "started": now(), "finished": now()}
            cases = [case.result("not-run") for case in self.plan.cases]
            results = DeviceResults(describe_device(port.port, port.provider), run, {}, cases)
        if not (earlier and earlier.complete):
            results.run.update(complete=False, stopped=f"It cannot be tested. {port.cause}")
        try:
            folder.mkdir(exist_ok=True)
            write_results(folder, self._expectations.reviewed(results))
        except OSError as error:
            raise cannot_write(folder, error) from None
        return results

    def _carry_on(self, target: Target) -> Target:
        for text in target.remarks:
            self.remark(target.label, text)
        journal, before = self.journals[target.label], self.plan.options.round - 1
        results = journal.results.values()
        unsupported = (result.id for result in results if result.verdict == "unsupported")
        done = {result.id: before + (result.rounds or 1) for result in results}
        return replace(
            target,
            done=done,
            closed=frozenset(done if journal.was_finished else (*journal.fatal, *unsupported)),
            suspects={case_id: done.get(case_id, before) + 1 for case_id in journal.suspects},
        )


def _folder_name(port: Port) -> str:
    return device_folder_name(port.device, port.number)


def describe(options: Options, ports: list[str], fabric: Fabric, peer: Peer) -> dict[str, Any]:
    soak = {"duration": options.duration, "trials": options.trials, "round": options.round}
    return {
        "suite_version": __version__,
        "seed": options.seed,
        "profile": options.profile,
        **({"label": options.label} if options.label else {}),
        **({"bisect": True} if options.bisect else {}),
        **({"soak": soak} if options.in_rounds else {}),
        "selection": {"suite": options.suite, "rule": options.rule, "case": options.case},
        "ports": ports,
        "disruptive": options.disruptive,
        "strict": options.strict,
        "jobs": options.jobs,
        "lab": os.environ.get(LAB_VARIABLE) or None,
        "kernel_build": os.uname().version,
        "fabric": asdict(fabric),
        "peer": asdict(peer),
    }


def describe_device(port: Port, provider: str) -> dict[str, Any]:
    return {
        "name": port.device,
        "port": port.number,
        "provider": provider,
        "driver": port.driver,
        "transport": port.transport,
        "link_layer": port.link_layer,
        "netdev": port.netdev,
    }


@contextlib.contextmanager
def open_run(options: Options) -> Iterator[Run]:
    """Check the input, find the devices and claim the folder. However it ends, results are kept."""
    with contextlib.ExitStack() as held:
        interrupts = held.enter_context(Interrupts().installed())
        request = read_request(options)
        out = held.enter_context(output_folder(request.options.out, options.resume))
        only = None
        if options.soft:
            from conformance.lab.soft import soft_devices

            # The lab discards its guest, and removing a wedged device would only take minutes.
            in_lab = bool(os.environ.get(LAB_VARIABLE))
            only = list(held.enter_context(soft_devices(list(options.soft), remove=not in_lab)))
            held.enter_context(interrupts.installed())  # in front of its handlers
        targets, untested = find_targets(request, only, complain)
        run = Run(request, out, targets, untested, interrupts)
        held.callback(run.finish_all)
        if request.options.out is None:
            link_latest(out)
        yield run
