"""Results as a KCIDB report, the form in which KernelCI takes them."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from conformance.render.bug import anonymous
from conformance.render.tested import builds, departures
from conformance.render.text import extensions_in, library_version, one_line, printable, shortened
from conformance.results.model import FAILURES, CaseResult, DeviceResults
from conformance.setting import TESTED_FACTS

VERSION = {"major": 5, "minor": 0}
SUITE = "rdma_conformance"
STATUSES = {
    **dict.fromkeys(FAILURES, "FAIL"),
    **dict.fromkeys(("unsupported", "inconclusive"), "SKIP"),
    **{"pass": "PASS", "observed": "DONE", "error": "ERROR", "not-run": "MISS"},
}
_LONGEST_EXCERPT = 16384  # the schema's
_LONGEST_COMMENT = 1000
_URL = re.compile(r"https?://[a-z0-9.-]+(/([\w.~!$&'()*+,;=:@/?-]|%[0-9a-f]{2})*)?", re.I | re.A)


class Report:
    def __init__(self, origin: str, build_id: str | None, source: Mapping[str, str]) -> None:
        """Without `build_id`, each kernel gets a build, and a checkout with the fields `source`."""
        self._origin, self._build_id, self._source = origin, build_id, source
        kinds = ("checkouts", "builds", "tests", "issues", "incidents")
        self._objects: dict[str, dict[str, dict[str, Any]]] = {kind: {} for kind in kinds}

    def add(self, results: DeviceResults, cases: list[CaseResult]) -> None:
        build_id = self._build_id or self._build(results)
        facts, run = results.facts, results.run
        provider = one_line(results.device["provider"])
        port = [results.label, facts.get("host"), facts.get("boot_id")]
        port += [run.get(key) for key in ("started", "seed", "lab")]
        shared = {"build_id": build_id, "environment": _environment(results)}
        for case in cases:
            test_id = self._put(
                "tests",
                [build_id, port, case.id],
                **shared,
                path=path_of(provider, case.id),
                status=STATUSES[case.verdict],
                comment=_text(case.message or case.observed, facts, _LONGEST_COMMENT),
                log_excerpt=_text(case.evidence.get("kernel_log"), facts, _LONGEST_EXCERPT),
                start_time=_time(run.get("started")),
                duration=case.duration,
                misc={"case": one_line(case.id), "verdict": case.verdict},
            )
            if case.known:
                issue_id = self._issue(provider, case.known, facts)
                incident = {"issue_id": issue_id, "issue_version": 0, "test_id": test_id}
                self._put("incidents", incident, **incident, present=True)

    def to_json(self) -> dict[str, Any]:
        lists = {kind: list(found.values()) for kind, found in self._objects.items() if found}
        return {"version": VERSION, **lists}

    def _put(self, kind: str, identity: object, **fields: Any) -> str:
        """The same results get the same ids, so a report can be sent twice."""
        digest = hashlib.sha256(json.dumps([kind, identity], sort_keys=True).encode()).hexdigest()
        name = f"{self._origin}:{SUITE}.{digest[:32]}"
        given = {key: value for key, value in fields.items() if value is not None}
        self._objects[kind][name] = {"id": name, "origin": self._origin, **given}
        return name

    def _build(self, results: DeviceResults) -> str:
        kernel = kernel_of(results)
        release = f"Linux {one_line(kernel['kernel'])}"
        source = {key: value for key, value in kernel.items() if key != "machine"}
        about = {**self._source, "comment": release, "patchset_hash": _patchset(kernel)}
        checkout = self._put("checkouts", [source, self._source], **about)
        return self._put(
            "builds",
            [checkout, kernel],
            checkout_id=checkout,
            architecture=_architecture(kernel.get("machine")),
            comment=f"{release} {one_line(kernel.get('kernel_build', ''))}".strip(),
        )

    def _issue(self, provider: str, known: Mapping[str, Any], facts: Mapping[str, Any]) -> str:
        """A known deviation. With another cause or link it is another issue, not a new version."""
        link = known.get("link", "")
        fields = {
            "comment": _text(f"{provider}: {known['cause']}", facts, _LONGEST_COMMENT),
            "report_url": link if is_url(link) else None,
        }
        return self._put("issues", fields, version=0, **fields)


def kernel_of(results: DeviceResults) -> dict[str, Any]:
    """What tells one build of the kernel from another."""
    given = {**results.facts, "kernel_build": results.run.get("kernel_build")}
    named = ("machine", *TESTED_FACTS)
    return {k: v for k, v in given.items() if v and (k.startswith("kernel") or k in named)}


def _patchset(kernel: Mapping[str, Any]) -> str | None:
    """Without this, a patched driver's results would count for the commit beneath it."""
    patches = kernel.get("patches")
    if not isinstance(patches, list):
        return None
    hashes = "".join(f"{each.get('sha256')}\n" for each in patches if isinstance(each, dict))
    return hashlib.sha256(hashes.encode(errors="replace")).hexdigest()


def path_of(provider: str, case_id: str) -> str:
    """`cq.one-shot/f/qp=rc,n=1` on rxe is `rdma_conformance.rxe.cq.one-shot.f.qp-rc_n-1`."""
    rule, *rest = case_id.split("/", 2)
    nodes = (node.replace("=", "-") for node in (SUITE, provider, *rule.split("."), *rest))
    return ".".join(re.sub(r"[^A-Za-z0-9_-]", "_", node) or "_" for node in nodes)


def is_url(text: str) -> bool:
    return bool(_URL.fullmatch(text))


def _environment(results: DeviceResults) -> dict[str, Any]:
    facts, run = results.facts, results.run
    about = {
        **{key: results.device.get(key) for key in ("provider", "driver", "link_layer")},
        **{key: facts.get(key) for key in ("firmware", "traffic")},
        **{key: run.get(key) for key in ("suite_version", "profile", "seed", "lab")},
        "port": results.label,
        "rdma_core": library_version(facts),
        "extensions": ", ".join(extensions_in(facts).values()),
        **departures(results),
        **builds(facts),
    }
    misc = {key: one_line(value) for key, value in about.items() if value not in (None, "")}
    return {
        "comment": f"{misc.get('port')}, rdma-core {misc.get('rdma_core', 'unknown')}",
        "misc": misc,
    }


def _architecture(machine: object) -> str | None:
    """By the kernel's names, as KernelCI has them."""
    name = re.sub(r"[^a-z0-9_]", "_", str(machine or "").lower())
    return {"aarch64": "arm64"}.get(name, name) or None


def _text(value: object, facts: Mapping[str, Any], longest: int) -> str | None:
    if not (value and isinstance(value, str)):
        return None
    return shortened(printable(anonymous(value[: 2 * longest], facts)), longest)


def _time(text: str | None) -> str | None:
    with suppress(ValueError):
        if (time := datetime.fromisoformat(text or "")).tzinfo:
            return time.isoformat()
    return None
