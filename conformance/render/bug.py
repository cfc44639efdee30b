"""A failure as a mail for linux-rdma, and its evidence as text."""

from __future__ import annotations

import ipaddress
import re
import shlex
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from conformance.render import reproducer
from conformance.render.case import outline
from conformance.render.overview import Overview
from conformance.render.text import listed, one_line, printable, shortened
from conformance.results.causes import Cause
from conformance.results.kernel_log import REPORTED
from conformance.results.model import CaseResult
from conformance.results.wording import count
from conformance.rules import catalogue

_WIDTH = 72
_LONGEST_EVIDENCE = 20_000
_PRIVATELY = (
    "Report this privately, and not to the list: {why}. Follow the kernel's security process, "
    "https://docs.kernel.org/process/security-bugs.html"
)
# By the sentence, since results of the first release name no check.
_BEYOND_ITS_GRANT = re.compile(r"that the key does not grant|Expected nothing outside .* to change")
_KERNEL_STOPPED = re.compile(r"BUG|Oops|panic|general protection|lockup|KASAN|Unable to handle")
_ADDRESS = re.compile(
    r"(?<![\w.:])(?:[0-9a-fA-F]*:[0-9a-fA-F:.]*[0-9a-fA-F]|\d+(?:\.\d+){3})(?!\w)"
)
_OF_THE_SITE = (
    *("--peer", "--peer-python", "--config"),
    *("--rdma-core", "--kernel", "--patch", "--module", "--deb"),
)


def replay(case: CaseResult) -> str:
    return one_line(case.evidence.get("replay", ""))


def evidence(case: CaseResult) -> str:
    found = reproducer.readable_evidence(case)
    parts = {"controls": case.controls, **found, "replay": None, **case.measurements}
    lines = outline({key: value for key, value in parts.items() if value not in (None, [], {})})
    return printable(shortened("\n".join(lines), _LONGEST_EVIDENCE))


def bug_report(overview: Overview, cause: Cause) -> str:
    """The mail for a cause's first case. The page has the reproducer beside it."""
    extent = f"{count(len(cause.cases), 'case')} failed, in {listed(cause.rules, 10)}"
    if cause.common:
        extent += f", all with {', '.join(cause.common)}"
    return mail(overview, cause.examples[0][0], f"{extent}.", attached=True)


def mail(overview: Overview, case: CaseResult, extent: str = "", attached: bool = False) -> str:
    facts, rule, known = overview.results.facts, catalogue().get(case.rule), case.known or {}
    suite = overview.results.run.get("suite_version", "unknown")
    system = [*overview.system, ("suite", suite)]
    source = None if attached else reproducer.source_or_none(case, facts)
    sections = {
        "Versions": "\n".join(_wrapped(f"{name}: {value}") for name, value in system),
        "Builds": "\n".join(
            "\n  ".join([f"{name}:", *map(_wrapped, value.split(", "))])
            for name, value in overview.builds.items()
        ),
        "Not seen on hardware": _wrapped(overview.caveat),
        f"The rule, {case.rule}": rule and _wrapped(rule.statement),
        f"Its basis ({rule and rule.basis})": rule
        and "\n".join(
            [_wrapped(rule.argument), *(f"{_wrapped(s.title)}\n  {s.url}" for s in rule.sources)]
        ).strip(),
        **_expected_and_seen(case),
        "Extent": _wrapped(extent),
        "Cause": known and f"{_wrapped(known.get('cause', ''))}\n{known.get('link', '')}",
        "Kernel log": _as_text(case.evidence.get("kernel_log")),
        "To run the case again": _without_the_site(replay(case)),
        "Reproducer": _about_the_reproducer(case, source is not None, attached),
    }
    blocks = [
        f"{title}:\n{textwrap.indent(text.rstrip(), '  ')}"
        for title, text in sections.items()
        if isinstance(text, str) and text
    ]
    notice = [_wrapped(warning)] if (warning := privacy_warning(case)) else []
    subject = _subject(overview, case)
    # A folded header is joined with a space, which must not fall inside the rule's id.
    subject = textwrap.fill(subject, _WIDTH, subsequent_indent=" ", break_on_hyphens=False)
    text = anonymous("\n\n".join([*notice, subject, *blocks]), facts)
    return printable(f"{text}\n" + (f"\n-- >8 --\n{source}" if source else ""))


def privacy_warning(case: CaseResult) -> str | None:
    why = reason_for_privacy(case)
    return why and _PRIVATELY.format(why=why)


def reason_for_privacy(case: CaseResult) -> str | None:
    message = case.message or ""
    if _BEYOND_ITS_GRANT.search(message):
        return "a peer can reach memory that it was not granted"
    # When only the case's process dies, its stacks or its signal are known.
    host_died = case.verdict in ("crash", "hang") and not re.search(r"The (process|case) ", message)
    if host_died or (REPORTED in message and _KERNEL_STOPPED.search(message)):
        return "the kernel stopped"
    return "it is a known security matter" if (case.known or {}).get("security") else None


def _subject(overview: Overview, case: CaseResult) -> str:
    provider = one_line(overview.results.device["provider"])
    in_library = overview.model or re.search(r"\bproviders/", (case.known or {}).get("cause", ""))
    prefix = f"[BUG rdma-core] providers/{provider}" if in_library else f"[BUG] RDMA/{provider}"
    what = "breaks" if case.verdict == "fail" else f"{case.verdict} in"
    return f"Subject: {prefix}: {what} {one_line(case.rule)}" + " (on a model)" * bool(
        overview.model
    )


def _expected_and_seen(case: CaseResult) -> dict[str, str]:
    words = re.fullmatch(r"Expected (.*?), but (.*)", case.message or "", re.DOTALL)
    if case.verdict != "fail" or not words:
        return {"Seen": _wrapped(f"{case.verdict}: {case.message or ''}")}
    return {"Expected": _wrapped(words[1]), "Seen": _wrapped(words[2])}


def _about_the_reproducer(case: CaseResult, follows: bool, attached: bool) -> str:
    if not (follows or (attached and reproducer.has_record(case))):
        return _wrapped("None: the calls of this failure were not recorded.")
    where = "It follows" if follows else "It is attached"
    said = f"{where}. It exits 0 if the rule held, 1 if it was broken and 2 if it could not tell."
    command = reproducer.build_command("reproducer.c").replace(" && ", "\n  ")
    return f"{_wrapped(f'{said} {reproducer.trial(case)}')}\n  {command} DEVICE"


def _as_text(value: object) -> str:
    return shortened(value, 6000) if isinstance(value, str) else ""


def _without_the_site(command: str) -> str:
    """With the site's hosts and paths left for the reader to fill in, and broken for a shell."""
    lines = [""]
    with suppress(ValueError):
        words = shlex.split(command)
        for number, word in enumerate(words):
            if number == 0:
                word = "rdma-conformance"
            elif words[number - 1] in _OF_THE_SITE:
                word = words[number - 1][2:].upper()
            if (
                word.startswith("--")
                and len(lines[-1] + word + "".join(words[number + 1 :][:1])) > 62
            ):
                lines.append(" ")
            lines[-1] += f" {shlex.quote(word)}"
    return " \\\n".join(line[1:] for line in lines)


def anonymous(text: str, facts: Mapping[str, Any]) -> str:
    peer = facts.get("peer")
    for end in facts, peer if isinstance(peer, dict) else {}:
        host = str(end.get("host") or "")
        # A host that is named like a driver or a rule must not take those words with it.
        if len(host) > 3 and not re.search(rf"\b{re.escape(host)}\b", "rdma-core linux mlx4 mlx5"):
            text = re.sub(rf"(?<![\w.-]){re.escape(host)}(?![\w-])", "HOST", text)
    return _ADDRESS.sub(lambda found: "ADDRESS" if _is_address(found[0]) else found[0], text)


def _is_address(text: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(text))
    return bool(re.fullmatch(r"\w\w(:\w\w){5,}", text))


def _wrapped(text: str) -> str:
    return textwrap.fill(
        shortened(str(text), 2000), _WIDTH - 2, break_on_hyphens=False, break_long_words=False
    )
