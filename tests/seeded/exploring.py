"""Do generated programs alone catch each bug that is no race?"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from unittest import mock

from conformance.plugin.plan import Plan
from conformance.results.exploring import RULE
from conformance.results.model import FAILURES

from . import runs
from .faults import LOSS, bugs, replayed
from .records import Records
from .switches import Switches

_REPAIRS = {"errors-solicit": "error-is-silent", "target-told": "target-not-told"}  # by aid
_LIMIT = 150  # on top of the duration, for the last batch


def tasks(only: Collection[str]) -> list[str]:
    every = {**bugs(), **replayed()}
    return [
        name for name, bug in every.items() if bug.kind != "rare" and (name in only or not only)
    ]


def first_catch(results: Iterable[dict], on_clean: Callable[[list[str]], list[dict]]) -> dict:
    """The first batch that finds something, and that passes without the bug."""
    programs, seconds, findings = 0, 0.0, {}
    for result in results:
        if result["rule"] != RULE:
            findings[result["id"]] = result
            continue
        programs += result.get("measurements", {}).get("explored", {}).get("programs", 0)
        seconds += result.get("duration", 0)
        found = [findings[name] for name in result.get("measurements", {}).get("found", ())]
        failure = found[0] if found else result
        if failure["verdict"] not in FAILURES or "known" in failure:
            continue
        again = [f"--case={result['id']}", f"--round={result['round']}", "--trials=1"]
        if [each["verdict"] for each in on_clean(again)] == ["pass"]:
            caught = {key: failure[key] for key in ("id", "verdict", "message")}
            evidence = failure.get("evidence", {})
            caught["calls"] = evidence.get("calls")
            caught["reproducer"] = evidence.get("reproducer", {}).get("outcome")
            return {"caught": caught, "programs": programs, "explored_for": round(seconds, 1)}
    return {"caught": None, "programs": programs, "explored_for": round(seconds, 1)}


def perform(task: str, switches: Switches, seed: int, records: Records) -> dict:
    bug, seconds = {**bugs(), **replayed()}[task], records.get("duration")["seconds"]
    common = [f"--seed={seed}", "--timeout-scale=0.3", *["--lossy"] * (LOSS in bug.aids)]
    arguments = [*common, "--suite=explore", f"--duration={seconds:g}s"]
    with _unsteered(_REPAIRS.get(bug.needs)), ExitStack() as running:

        def on_clean(again: list[str]) -> list[dict]:
            running.close()  # the switches are the guest's, so the two cannot run side by side
            with (
                switches.set(bug.aids),
                runs.results(bug.provider, common + again, _LIMIT) as clean,
            ):
                return list(clean)

        fired = running.enter_context(switches.set([bug.id, *bug.aids]))
        results = running.enter_context(runs.results(bug.provider, arguments, seconds + _LIMIT))
        record = first_catch(results, on_clean)
    return {"seed": seed, "fired": fired[bug.id], **record}


def _unsteered(steering: str | None) -> AbstractContextManager:
    """For the runs that are forked meanwhile."""
    setting = Plan.setting

    def without(*arguments):
        made = setting(*arguments)
        return replace(made, steerings=tuple(each for each in made.steerings if each != steering))

    return mock.patch.object(Plan, "setting", without)


def describe(record: dict) -> str:
    after = f"{record['programs']} programs in {record['explored_for']} s"
    if record["caught"]:
        return f"caught after {after} by {record['caught']['id']}"
    return f"SURVIVED {after}" + f", fired {record.get('fired')} times" * ("fired" in record)


def headline(what: str, records: Collection[dict]) -> str:
    caught = [each["caught"] for each in records if each.get("caught")]
    return f"Exploring catches {len(caught)} of {len(records)} {what}."


def median_calls(records: Collection[dict]) -> str:
    caught = [each["caught"] for each in records if each.get("caught")]
    calls = [each["calls"] for each in caught if each["calls"] is not None]
    return f"The median finding has {statistics.median(calls or [0]):g} calls after set-up."


def conclude(records: Records, only: Collection[str]) -> tuple[list[str], bool]:
    found = {task: records.get(task) or {} for task in tasks(only)}
    lines = [
        headline(what, [each for task, each in found.items() if task in group])
        for what, group in (("seeded bugs", bugs()), ("replayed bugs", replayed()))
    ]
    survivors = [task for task, each in found.items() if not each.get("caught")]
    return [*lines, *(f"Not caught: {task}" for task in survivors)], len(survivors) <= len(
        found
    ) / 5
