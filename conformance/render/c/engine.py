"""A race: the engine's own source, and the plan of the run that failed."""

from __future__ import annotations

import re
from pathlib import Path

import conformance
from conformance.calls.data import Buffer, Op
from conformance.calls.engine import End, RunRace
from conformance.render.c.printers import Spelling, fields, prints, wide

_SOURCES = Path(conformance.__file__).with_name("race") / "native"
_COMMON = ("plan.h", "engine.h", "team.c", "queues.c", "messages.c")
_OF_THE_MOMENT = ("trials", "budget_ns", "one_cpu", "word_value", "shortest_ns")


@prints(RunRace)
def run_race(c: Spelling, call: RunRace) -> list[str]:
    numbers = {
        name: wide(value) if value >> 40 else value
        for name, value in call.plan.items()
        if name not in _OF_THE_MOMENT
    }
    lines = [
        f"u64 sizes[] = {{ {', '.join(map(str, call.sizes))} }};",
        f"struct plan plan = {fields({**numbers, 'sizes': '(uintptr_t)sizes'})};",
        f"plan.initiator = {_end(c, call.initiator)};",
        f"plan.target = {_end(c, call.target)};",
        f"plan.scratch = (struct area){_area(c, call.scratch)};",
        f"plan.word = (struct area){_area(c, call.word)};",
    ]
    if not call.lanes:
        return [*lines, f"race_fault(race_{call.name}, &plan)"]
    lines.append(f"struct end lanes[] = {{ {', '.join(_end(c, each) for each in call.lanes)} }};")
    return [*lines, "plan.lanes = (uintptr_t)lanes;", "race_fault(contend_and_judge, &plan)"]


def engine_source(call: RunRace) -> str:
    """As one unit. Its threads, and the delay between their calls, are those of the plan."""
    texts = {path.name: path.read_text(encoding="utf-8") for path in _SOURCES.glob("*.[ch]")}
    own = [name for name, text in texts.items() if f"void race_{call.name}(" in text]
    headers = [h for name in own for h in re.findall(r'#include "(.*)"', texts[name])]
    kin = [
        name
        for name, text in sorted(texts.items())
        if any(f'#include "{header}"' in text for header in headers if header not in _COMMON)
    ]
    newer = "#define HAVE_ATOMIC_WRITE\n" * (call.plan.get("op") == Op.ATOMIC_WRITE.value)
    whole = "\n".join(texts[name] for name in dict.fromkeys((*_COMMON, *headers, *own, *kin)))
    return newer + re.sub(r'^(#include ".*"|#define _GNU_SOURCE)\n+', "", whole, flags=re.M)


def _area(c: Spelling, buffer: Buffer) -> str:
    keys = f"{c.key(buffer.lkey, 'lkey')}, {c.key(buffer.rkey, 'rkey')}"
    return f"{{ {c.address(buffer)}, {buffer.length}, {keys} }}"


def _end(c: Spelling, end: End) -> str:
    values: dict[str, object] = {"qp": f"(uintptr_t){end.qp}"}
    if end.route:
        ah, destination, qkey = end.route
        values.update(ah=f"(uintptr_t){ah}", remote_qp_num=f"{destination}->qp_num", qkey=hex(qkey))
    values.update((name, _area(c, getattr(end, name))) for name in ("noise", "sink", "inbox"))
    return f"(struct end){fields(values)}"
