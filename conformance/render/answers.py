"""What an application may rely on: the common questions, answered from one device's results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from conformance.render.models import Decider, decider
from conformance.render.text import wording_file
from conformance.results.standing import Standing, depends_on_timing, distinguishing
from conformance.results.wording import count
from conformance.rules import QUESTIONS

_MOST_VALUES = 8


class Finding(NamedTuple):
    standing: Standing
    text: str
    decider: Decider | None


class Answer(NamedTuple):
    topic: str
    question: str
    headline: str
    findings: list[Finding]


def wording() -> dict[str, Any]:
    return wording_file("answers.toml")


def answers(rules: Mapping[str, Standing], model: str = "") -> list[Answer]:
    """`rules` holds every rule of the catalogue. `model` names the adapter's model, if any."""
    found = []
    for question, words in zip(QUESTIONS, wording()["answer"]):
        own = [rules[rule] for rule in question.rules]
        headline = " ".join(dict.fromkeys(_headline(words, own, model)))
        findings = [Finding(each, _finding(each), decider(each, model)) for each in own]
        found.append(Answer(words["topic"], question.text, headline, findings))
    return found


def _marked(sentence: str, source: Decider | None) -> str:
    assumed = source and source.is_assumption
    return f"{sentence.removesuffix('.')} (the model's assumption)." if assumed else sentence


def _headline(words: Mapping[str, Any], own: list[Standing], model: str) -> Iterator[str]:
    pillars = [each for rule in words["rests_on"] for each in own if each.rule == rule]
    if any(each.failures for each in pillars):
        yield words["broken"]
    elif pillars[0].counts["pass"]:
        yield _marked(words["holds"], decider(pillars[0], model))
    elif pillars[0].observations:
        yield "This transport makes no promise."
    elif pillars[0].state == "unsupported":
        yield "Not supported here."
    else:
        yield "This run does not show."
    for each in own:
        if each.failures and each not in pillars:
            yield wording()["warning"].get(each.rule, f"{each.rule} has failures here.")
        for part, text in wording()["observed"].get(each.rule, {}).get("headline", {}).items():
            if any(part in value for value in each.observations):
                yield _marked(text, decider(each, model, part))


def _finding(standing: Standing) -> str:
    promise = wording()["holds"].get(standing.rule, "")
    if standing.failures:
        passing = [case for case in standing.cases if case.verdict == "pass"]
        where = distinguishing(standing.failures, passing) if len(standing.failures) > 1 else []
        first = standing.failures[0]
        return (
            f"{wording()['warning'].get(standing.rule, 'Do not rely on this rule.')} "
            f"{len(standing.failures)} of {count(standing.decided, 'case')} failed"
            f"{', all with ' + ', '.join(where) if where else ''}. "
            f"{(first.known or {}).get('cause') or first.message or ''}"
        )
    if standing.counts["pass"]:
        return f"{promise} {count(standing.counts['pass'], 'case')} passed."
    if standing.observations:
        return _observation(standing)
    return f"Not judged. {standing.excuse}"


def _observation(standing: Standing) -> str:
    lead = wording()["observed"].get(standing.rule, {}).get("lead", "Not promised here")
    seen = standing.observations
    values = []
    for value, cases in list(seen.items())[:_MOST_VALUES]:
        others = [case for other in seen if other != value for case in seen[other]]
        where = ", ".join(distinguishing(cases, others)) or count(len(cases), "case")
        values.append(f"{value} ({where})" if others else value)
    sampled = all(depends_on_timing(case) for cases in seen.values() for case in cases)
    caution = " That depends on timing, and is no promise." if sampled else ""
    return f"{lead}: {'; '.join(values)}.{caution}"
