"""Do generated programs alone catch each bug that is no race, and pass each legal variant?"""

from __future__ import annotations

import itertools
import json
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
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
from .faults import HERE, bugs, read_toml, replayed, variants
from .legal import members
from .records import Records
from .switches import Switches

GOAL = 0.8

_REPAIRS = {"errors-solicit": "error-is-silent", "target-told": "target-not-told"}  # by aid
_WAIT_SECONDS, _BATCH_SECONDS = 3.0, 60


@cache
def reasons(section: str) -> dict[str, str]:
    """By bug, for those "outside" the generator's areas and for the "survivors" inside them."""
    groups = read_toml(HERE / "unexplored.toml")[section]
    return {name: reason for reason, names in groups.items() for name in names}


def tasks(only: Collection[str]) -> list[str]:
    names = [*dict.fromkeys(variant.run for variant in variants()), *_no_races(), *replayed()]
    return [name for name in names if (name in only if only else name not in reasons("outside"))]


def _no_races() -> list[str]:
    return [name for name, bug in bugs().items() if bug.kind != "rare"]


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
    faults = [bug.id, *bug.aids] if bug else [variant.id for variant in members(task)]
    fired, lifted = Counter(), bug and _REPAIRS.get(bug.needs)
    if not bug:  # a variant changes what the device claims
        _forget_probes()
    with switches.set([] if bug else faults):
        plan = _plan(bug.provider if bug else members(task)[0].provider, seed)
        _probe(plan)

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

    record = first_catch(search(), passes_without)
    if not bug:
        _forget_probes()
    return {"seed": seed, "fired": fired[task] if bug else fired, **record}


@cache
def _plan(provider: str, seed: int) -> Plan:
    options = Options(device=(PortName(f"{provider}0"),), suite=("explore",), seed=seed)
    request = read_request(options)
    return Plan(options, request.cases, find_targets(request, None, print)[0])


def _setting(plan: Plan, case, number: int) -> Setting:
    setting = plan.setting(plan.targets[0], case, number)
    return replace(setting, fabric=replace(setting.fabric, wait_seconds=_WAIT_SECONDS))


def _forget_probes() -> None:
    from conformance.harness.testbed import Testbed

    Testbed.of.cache_clear()
    _plan.cache_clear()


def _probe(plan: Plan) -> None:
    """Once, and without the bug. So a bug that only a probe would meet is not caught."""
    from conformance.explore.search import traits_of
    from conformance.harness.rig import Rig

    with Rig(_setting(plan, plan.cases[0], 0), Record(), {}) as rig:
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


def headline(what: str, names: Collection[str], found: Mapping[str, dict]) -> tuple[str, bool]:
    """Also whether the goal is met among those that were run."""
    run = [found[name] for name in names if name in found]
    caught = [each for each in run if each.get("caught")]
    longest = max((each["for"] for each in caught), default=0)
    return (
        f"Exploring catches {len(caught)} of the {len(run)} {what} that were run, of {len(names)} "
        f"in all. The slowest took {longest} s."
    ), len(caught) >= GOAL * len(run)


def survivors(found: Mapping[str, dict]) -> list[str]:
    known = {**reasons("outside"), **reasons("survivors")}
    missed = [name for name, record in found.items() if not record.get("caught")]
    return [f"Not caught: {name}: {known.get(name, 'NO REASON KNOWN')}" for name in missed]


def median_calls(records: Collection[dict]) -> str:
    caught = [each["caught"] for each in records if each.get("caught")]
    calls = [each["calls"] for each in caught if each["calls"] is not None]
    median = statistics.median(calls or [0])
    return f"The median of {len(calls)} findings has {median:g} calls after set-up."


def conclude(records: Records, only: Collection[str]) -> tuple[list[str], bool]:
    found = {task: records.get(task) or {} for task in tasks(only)}
    legal = {task: found.pop(task) for task in list(found) if members(task)}
    alarms = [task for task, record in legal.items() if record.get("caught", True)]
    groups = ("seeded bugs", _no_races()), ("replayed bugs", replayed())
    lines, met = zip(*(headline(what, names, found) for what, names in groups))
    alarm_lines = [f"False alarm or error: {task}" for task in alarms]
    return [*lines, *survivors(found), *alarm_lines], all(met) and not alarms
