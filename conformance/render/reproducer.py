"""A stored failure as a C file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from conformance.calls import text
from conformance.render import c, models
from conformance.render.text import one_line, shortened
from conformance.results.model import CaseResult
from conformance.rules import catalogue

BUILD = "cc FILE.c -libverbs -lrdmacm -lpthread"
# What a record that somebody has changed makes the printers raise.
_MISFITS = (AttributeError, LookupError, OverflowError, TypeError, ValueError)


def has_record(case: CaseResult) -> bool:
    return "record" in case.evidence


def versions(facts: Mapping[str, Any]) -> str:
    kernel = [] if models.model_of(facts) else [f"Linux {facts.get('kernel', 'unknown')}"]
    return ", ".join([*kernel, f"rdma-core {facts.get('rdma_core', 'unknown')}"])


def source(case: CaseResult, facts: Mapping[str, Any]) -> str:
    """Raises `text.Unreadable`, whose message says what is wrong with the record."""
    record, rule = text.decode(case.evidence.get("record")), catalogue().get(case.rule)
    failure = shortened(case.message or case.verdict, 600)
    heading = [f"{case.rule}: {rule.statement}" if rule else case.rule]
    if rule and rule.sources:
        heading.append("\n".join(f" {each.title}\n   {each.url}" for each in rule.sources))
    driver = models.device_title(str(facts.get("driver", "the device")), facts)
    heading += [
        f"On {driver}, with {versions(facts)}: {failure} {models.caveat(facts)}",
        f" {BUILD} && ./a.out DEVICE\n"
        " It exits 0 if the rule held, 1 if it was broken and 2 if it could not tell.\n"
        f" From rdma-conformance: {one_line(case.id)}",
    ]
    try:
        return c.program(record, heading, failure, facts.get("port", 1))
    except _MISFITS as error:
        raise text.Unreadable(f"its steps do not fit together ({error!r:.100})") from None
