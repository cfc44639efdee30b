"""Do generated programs alone catch each bug that is no race, and pass each legal variant?"""

from __future__ import annotations

import itertools
import json
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from conformance.config.options import Options
from conformance.config.ports import PortName
from conformance.outcome import Record, Violation
from conformance.plugin.plan import Plan, find_targets, read_request
from conformance.results.exploring import RULE, split
from conformance.results.model import FAILURES
from conformance.setting import Setting

from . import runs
from .faults import bugs, replayed, variants
from .legal import members
from .records import Records
from .switches import Switches

_REPAIRS = {"errors-solicit": "error-is-silent", "target-told": "target-not-told"}  # by aid
_WAIT_SECONDS, _BATCH_SECONDS = 3.0, 60


def tasks(only: Collection[str]) -> list[str]:
    names = [name for name, bug in {**bugs(), **replayed()}.items() if bug.kind != "rare"]
    names[:0] = dict.fromkeys(variant.run for variant in variants())
    return [name for name in names if name in only or not only]


def first_catch(results: Iterable[dict], passes_without: Callable[[dict], bool]) -> dict:
    """The first batch that finds something, and that passes without the bug."""
    programs, seconds, findings, not_clean = 0, 0.0, {}, []
    for result in results:
        if result["rule"] != RULE or "/explored/" in result["id"]:
            findings[result["id"]] = result
            continue
        programs += result.get("measurements", {}).get("explored", {}).get("programs", 0)
        seconds += result.get("duration", 0)
        found = [findings[name] for name in result.get("measurements", {}).get("found", ())]
        failure = found[0] if found else result
        if failure["verdict"] not in FAILURES or "known" in failure:
            continue
        evidence = failure.get("evidence", {})
        caught = {key: failure[key] for key in ("id", "verdict", "message")}
        caught.update({key: evidence.get(key) for key in ("calls", "program", "reproducer")})
        if passes_without(result):
            break
        not_clean.append(caught)
    else:
        caught = None
    return {
        "caught": caught,
        "not_clean": not_clean,
        "programs": programs,
        "for": round(seconds, 1),
    }


def perform(task: str, switches: Switches, seed: int, records: Records) -> dict:
    """Each batch is forked from here, since starting a run in a guest costs more than a batch."""
    bug, seconds = {**bugs(), **replayed()}.get(task), records.get("duration")["seconds"]
    plan = _plan(bug.provider if bug else members(task)[0].provider, seed)
    faults = [bug.id, *bug.aids] if bug else [variant.id for variant in members(task)]
    fired, lifted = Counter(), bug and _REPAIRS.get(bug.needs)
    if not bug:  # a variant changes what the device claims
        _testbed(plan).found.clear()

    def batch(case_id: str, number: int, on: list[str]) -> list[dict]:
        case = next(case for case in plan.cases if case.id == case_id)
        setting = _setting(plan, case, number)
        steerings = tuple(name for name in setting.steerings if name != lifted)
        setting = replace(setting, steerings=steerings, shrink_seconds=0 if bug else 20)
        with switches.set(on) as now:
            results = _batch(case, setting)
        fired.update(now)
        return [{**each, "round": number} for each in results]

    def search() -> Iterator[dict]:
        end = time.monotonic() + seconds
        for number, case in ((n, case) for n in itertools.count() for case in plan.cases):
            yield from batch(case.id, number, faults)
            if time.monotonic() > end:
                return

    def passes_without(result: dict) -> bool:
        return not bug or batch(result["id"], result["round"], bug.aids)[-1]["verdict"] == "pass"

    with switches.set([] if bug else faults):
        _probe(plan)
    record = first_catch(search(), passes_without)
    if not bug:
        for found in _testbed(plan).found, *(_testbed(plan).side(n).found for n in (0, 1)):
            found.clear()
    return {"seed": seed, "fired": fired[task] if bug else fired, **record}


@cache
def _plan(provider: str, seed: int) -> Plan:
    options = Options(device=(PortName(f"{provider}0"),), suite=("explore",), seed=seed)
    request = read_request(options)
    return Plan(options, request.cases, find_targets(request, None, print)[0])


def _setting(plan: Plan, case, number: int) -> Setting:
    setting = plan.setting(plan.targets[0], case, number)
    return replace(setting, fabric=replace(setting.fabric, wait_seconds=_WAIT_SECONDS))


def _rig(plan: Plan):
    from conformance.harness.rig import Rig

    return Rig(_setting(plan, plan.cases[0], 0), Record(), {})


def _testbed(plan: Plan):
    return _rig(plan).testbed


def _probe(plan: Plan) -> None:
    from conformance.explore.search import traits_of

    with _rig(plan) as rig:
        traits_of(rig, rig.timeout)
        assert rig.settle_time


def _batch(case, setting: Setting) -> list[dict]:
    from conformance.explore.search import PROGRAMS, explore
    from conformance.harness.rig import Rig

    def work() -> int:
        result, record = case.result("pass"), Record()
        rig = Rig(setting, record, {})
        try:
            explore(rig, PROGRAMS)
        except Violation as violation:
            result = replace(case.result("fail", str(violation)), evidence=violation.evidence)
        result.measurements, result.duration = record.measurements, time.monotonic() - began
        answer.write_text(json.dumps([each.to_json() for each in split(result)[::-1] if each]))
        return 0

    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        answer, output, began = Path(scratch, "answer"), Path(scratch, "output"), time.monotonic()
        process = runs.Process(work, output)
        ended = process.ended_within(_BATCH_SECONDS)
        process.kill()
        if ended and process.status > 0:  # our own fault, and so no catch
            raise runs.SetupError(output.read_text()[-1500:])
        if answer.exists():
            return json.loads(answer.read_text())
        return [case.result("crash" if ended else "hang", "The batch did not finish.").to_json()]


def describe(record: dict) -> str:
    after = f"{record['programs']} programs in {record['for']} s"
    if record["caught"]:
        return f"found {record['caught']['id']} after {after}"
    return f"NOTHING in {after}" + f", fired {record.get('fired')}" * ("fired" in record)


def headline(what: str, records: Collection[dict]) -> str:
    caught = [each["caught"] for each in records if each.get("caught")]
    return f"Exploring catches {len(caught)} of {len(records)} {what}."


def median_calls(records: Collection[dict]) -> str:
    caught = [each["caught"] for each in records if each.get("caught")]
    calls = [each["calls"] for each in caught if each["calls"] is not None]
    return f"The median finding has {statistics.median(calls or [0]):g} calls after set-up."


def conclude(records: Records, only: Collection[str]) -> tuple[list[str], bool]:
    found = {task: records.get(task) or {} for task in tasks(only)}
    alarms = [task for task in found if members(task) and found[task].get("caught", True)]
    survivors = [task for task in found if not members(task) and not found[task].get("caught")]
    lines = [
        headline(what, [each for task, each in found.items() if task in group])
        for what, group in (("seeded bugs", bugs()), ("replayed bugs", replayed()))
    ]
    lines += [f"Not caught: {task}" for task in survivors]
    lines += [f"False alarm or error: {task}" for task in alarms]
    return lines, not alarms and len(survivors) <= len(found) / 5
