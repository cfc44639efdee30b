"""Does each fault that a careless case would pass stop its cases from passing?"""

from __future__ import annotations

from collections.abc import Collection

from . import runs
from .faults import Fault, all_faults
from .records import Records
from .switches import Switches

_SECONDS = 180


def _faults() -> dict[str, Fault]:
    return {fault.id: fault for fault in all_faults() if fault.kind == "blind-spots"}


def tasks(only: Collection[str]) -> list[str]:
    return [name for name in _faults() if name in only or not only]


def perform(task: str, switches: Switches, seed: int, records: Records) -> dict:
    fault, record = _faults()[task], {}
    arguments = [f"--seed={seed}", f"--case={fault.cases}"]
    for stack, ids in ("clean", []), ("faulty", [task]):
        with switches.set(ids), runs.results(fault.provider, arguments, _SECONDS) as results:
            record[stack] = sorted({result["verdict"] for result in results})
    return record


def describe(record: dict) -> str:
    return f"{', '.join(record['clean'])} became {', '.join(record['faulty'])}"


def conclude(records: Records, only: Collection[str]) -> tuple[list[str], bool]:
    def is_seen(task: str) -> bool:
        record = records.get(task) or {}
        return (record.get("clean"), record.get("faulty")) == (["pass"], [_faults()[task].verdict])

    unseen = [f"Not seen: {task}" for task in tasks(only) if not is_seen(task)]
    return [*unseen, f"{len(tasks(only))} blind spots, {len(unseen)} not seen."], not unseen
