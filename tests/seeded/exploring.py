"""Do generated programs alone catch each bug that is no race, and pass each legal variant?"""

from __future__ import annotations

import itertools
import statistics
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from functools import cache

from .faults import (
    CORE,
    HERE,
    LIBRARIES,
    Fault,
    all_faults,
    bugs,
    layers_of,
    read_toml,
    replayed,
    variants,
)
from .legal import members
from .programs import Programs, forget_probes
from .records import Records
from .switches import COUNT, Switches

GOAL = 0.8

_REPAIRS = {"errors-solicit": "error-is-silent", "target-told": "target-not-told"}  # by aid
_MOST_TRIES = 60  # of the programs that give a bug a chance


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


def perform(task: str, switches: Switches, seed: int, records: Records) -> dict:
    bug, seconds = {**bugs(), **replayed()}.get(task), records.get("duration")["seconds"]
    if bug:
        return _hunt(bug, Programs(bug.provider, seed, switches), seconds, records)
    faults = [variant.id for variant in members(task)]
    forget_probes()  # a variant changes what the device claims
    try:
        programs = Programs(members(task)[0].provider, seed, switches, faults)
        return _endure(programs, faults, seconds / 10)
    finally:
        forget_probes()


def _endure(programs: Programs, variants: list[str], seconds: float) -> dict:
    record = {"caught": None, "programs": 0, "for": 0.0, "fired": Counter()}
    while record["for"] < seconds and not record["caught"]:
        played = programs.play(record["programs"], variants, shrink_seconds=20)
        record["fired"].update(played.fired)
        record.update(caught=played.finding, programs=record["programs"] + 1)
        record["for"] = round(record["for"] + played.seconds, 2)
    return record


def _hunt(bug: Fault, programs: Programs, seconds: float, records: Records) -> dict:
    """A program that gives the bug no chance runs as it does without it, so it is played once."""
    faults, lifted = [bug.id, *bug.aids], _REPAIRS.get(bug.needs)
    record = {"caught": None, "programs": 0, "for": 0.0, "fired": 0, "tries": 0}
    with closing(_survey(programs, sorted(layers_of([bug.id])), records)) as survey:
        for number, clean in enumerate(survey):
            record.update({"programs": number + 1, "for": round(record["for"] + clean["for"], 2)})
            if record["for"] > seconds or record["tries"] == _MOST_TRIES:
                break
            if clean["finding"] or set(faults).isdisjoint(clean["meets"]):
                continue
            played = programs.play(number, faults, lifted=lifted)
            record["tries"] += 1
            record["fired"] += played.fired[bug.id]
            is_suspect = played.finding and played.fired[bug.id]
            if is_suspect and not programs.play(number, bug.aids, lifted=lifted).finding:
                return {**record, "caught": played.finding}
    return record


def _survey(programs: Programs, layers: list[str], records: Records) -> Iterator[dict]:
    """Each program on the clean stack, with the faults that it gives a chance to fire."""
    stack = (layer for layer in layers if layer in (LIBRARIES, CORE))
    name = "-".join(["survey", programs.provider, *stack])
    known = (records.get(name) or {"programs": []})["programs"]
    try:
        for number in itertools.count():
            if number == len(known):
                played = programs.play(number, [fault.id for fault in all_faults()], COUNT)
                known.append(
                    {"for": played.seconds, "meets": list(played.fired), "finding": played.finding}
                )
            yield known[number]
    finally:
        records.put(name, {"programs": known})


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
    for file in sorted(records.folder.glob("survey-*.json")):
        clean = records.get(file.stem)["programs"]
        ids = sorted({each["finding"]["id"] for each in clean if each["finding"]})
        alarm_lines += [f"Without any bug, in {file.stem}: {each}" for each in ids]
    return [*lines, *survivors(found), *alarm_lines], all(met) and not alarms
