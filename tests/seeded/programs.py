"""In a guest: the programs of a soak of `--suite explore`, one at a time and with faults on."""

from __future__ import annotations

import json
import tempfile
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from conformance.config.options import Options
from conformance.config.ports import PortName
from conformance.outcome import Record, SetupError, Violation
from conformance.plugin.plan import Plan, find_targets, read_request
from conformance.results.exploring import finding_id

from .runs import Process
from .switches import ON, Switches

_WAIT_SECONDS, _LONGEST_SECONDS = 3.0, 60


class Played(NamedTuple):
    finding: dict | None
    fired: Counter[str]
    seconds: float


class Programs:
    """Each is forked from here, since starting a run in a guest costs as much as fifty."""

    def __init__(
        self, provider: str, seed: int, switches: Switches, variants: Collection[str] = ()
    ) -> None:
        """The probes run once and without any bug, so one that only a probe meets survives."""
        from conformance.explore.search import traits_of

        self.provider, self._switches = provider, switches
        with switches.set(variants):
            self._plan = _plan(provider, seed)
            with self._rig(0) as rig:
                traits_of(rig, rig.timeout)
                assert rig.settle_time

    def play(
        self,
        number: int,
        faults: Collection[str],
        mode: int = ON,
        lifted: str | None = None,
        shrink_seconds: float = 0,
    ) -> Played:
        """`lifted` names a steering to do without."""
        from conformance.explore.search import PROGRAMS, explore

        def work() -> int:
            rig, finding = self._rig(number // PROGRAMS, lifted, shrink_seconds), None
            for _ in range(number % PROGRAMS):
                rig.random.getrandbits(64)  # the seed of an earlier program of its batch
            try:
                explore(rig, 1)
            except Violation as violation:
                finding = {key: violation.evidence[key] for key in ("calls", "program")}
                finding.update(id=finding_id(**violation.evidence["finding"]))
                finding.update(message=str(violation))
            answer.write_text(json.dumps(finding))
            return 0

        with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
            answer, output = Path(scratch, "answer"), Path(scratch, "output")
            with self._switches.set(faults, mode) as fired:
                began, process = time.monotonic(), Process(work, output)
                ended = process.ended_within(_LONGEST_SECONDS)
                process.kill()
                seconds = round(time.monotonic() - began, 2)
            if ended and process.status > 0:  # our own fault, and so no catch
                raise SetupError(output.read_text()[-1500:])
            if answer.exists():
                return Played(json.loads(answer.read_text()), fired, seconds)
            return Played({"id": "a crash" if ended else "a hang", "calls": None}, fired, seconds)

    def _rig(self, batch: int, lifted: str | None = None, shrink_seconds: float = 0):
        from conformance.harness.rig import Rig

        round_number, place = divmod(batch, len(self._plan.cases))
        setting = self._plan.setting(self._plan.targets[0], self._plan.cases[place], round_number)
        setting = replace(
            setting,
            fabric=replace(setting.fabric, wait_seconds=_WAIT_SECONDS),
            steerings=tuple(name for name in setting.steerings if name != lifted),
            shrink_seconds=shrink_seconds,
        )
        return Rig(setting, Record(), {})


def forget_probes() -> None:
    from conformance.harness.testbed import Testbed

    Testbed.of.cache_clear()
    _plan.cache_clear()


@cache
def _plan(provider: str, seed: int) -> Plan:
    options = Options(device=(PortName(f"{provider}0"),), suite=("explore",), seed=seed)
    request = read_request(options)
    return Plan(options, request.cases, find_targets(request, None, print)[0])
