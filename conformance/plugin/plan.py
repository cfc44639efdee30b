"""From options to a plan: which cases run on which ports, and with what settings."""

from __future__ import annotations

import hashlib
import os
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from conformance import extensions
from conformance.config.errors import UsageError, suggest
from conformance.config.flags import program
from conformance.config.options import Options
from conformance.config.ports import PortName, port_label
from conformance.config.providers import Provider, load_providers, provider_for
from conformance.config.site import Site, load_site, overlay
from conformance.outcome import SetupError
from conformance.plugin.inventory import Case
from conformance.plugin.kernel import require_lockdep, slowdown, why_unreadable
from conformance.plugin.probe import Probe
from conformance.plugin.resume import resumed
from conformance.plugin.selection import load_entries, requirements, select_cases
from conformance.render.models import device_title
from conformance.results import exploring
from conformance.results.entries import Deviation
from conformance.results.expectations import Expectations
from conformance.rules import catalogue
from conformance.setting import LAB_VARIABLE, Fabric, Peer, Port, Setting

SHRINKING_SECONDS = 10.0  # for one failure


@dataclass(frozen=True)
class Request:
    """What the user asked for, checked as far as is possible without a device."""

    options: Options
    cases: Sequence[Case]
    required: tuple[str, ...]
    site: Site
    providers: Sequence[Provider]
    expectations: Expectations


@dataclass(frozen=True)
class Target:
    """One port to test."""

    port: Port
    fabric: Fabric
    peer: Peer
    provider: str
    tuning: Mapping[str, int]
    facts: dict[str, Any]
    deviations: tuple[Deviation, ...]  # only those whose conditions hold here
    remarks: tuple[str, ...] = ()  # what cannot be watched here
    # On resuming: the last round that each case has had, the cases that get no more, and those
    # that were open together when the run died, with their rounds.
    done: Mapping[str, int] = field(default_factory=dict)
    closed: frozenset[str] = frozenset()
    suspects: Mapping[str, int] = field(default_factory=dict)
    promises: tuple[str, ...] = ()
    modes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return port_label(self.port)

    @property
    def title(self) -> str:
        """The label as people are shown it."""
        return device_title(self.label, self.facts)


@dataclass(frozen=True)
class Untested:
    """A port that was to be tested, and is unusable."""

    port: Port
    provider: str
    cause: str


@dataclass(frozen=True)
class Plan:
    """All that a pytest session needs. It travels to xdist's workers."""

    options: Options
    cases: Sequence[Case]
    targets: Sequence[Target]
    watched: bool = True  # pytest's own output is on show, and its own options are in force
    spent: float = 0.0  # seconds of a soak, before it was resumed

    @property
    def reports_live(self) -> bool:
        """If not, pytest hears of each case once, at the end. That costs far less."""
        return self.watched and not self.options.in_rounds

    def setting(self, target: Target, case: Case, round_number: int) -> Setting:
        options = self.options
        digest = hashlib.sha256(f"{options.seed}/{round_number}/{case.id}".encode()).digest()
        return Setting(
            port=target.port,
            fabric=target.fabric,
            peer=target.peer,
            profile=options.profile,
            seed=int.from_bytes(digest[:4], "big"),
            disruptive=options.disruptive,
            tuning=target.tuning,
            promises=target.promises,
            modes=target.modes,
            steerings=tuple(name for each in target.deviations for name in each.steerings),
            shrink_seconds=min(options.shrink, SHRINKING_SECONDS * options.timeout_scale),
        )

    def replay(self, target: Target, case: Case, round_number: int) -> str:
        options = replace(
            self.options,
            device=(PortName(target.port.device, target.port.number),),
            case=(case.id,),
            round=round_number,
            trials=1 if self.options.in_rounds else None,
        )
        names = ["device", "gid-index", "peer-process", "case", "profile", "round", "trials"]
        names += ["seed", "timeout-scale", "disruptive", "bisect"]
        if case.rule == exploring.RULE:  # the deviations in force shape its programs
            names += ["expect", "no-builtin-deviations"]
        if model := target.facts.get("model"):
            command = ["lab", "--model", model, *shlex.split(options.lab_arguments)]
        elif guest := os.environ.get(LAB_VARIABLE):
            command = ["lab", "--guest", guest, *shlex.split(options.lab_arguments)]
        else:
            command = ["run"]
            names += ["soft", "config", "peer", "peer-python", "peer-device", "lossy"]
        return shlex.join([program(), *command, *options.arguments(names)])


def read_request(options: Options) -> Request:
    if sys.flags.optimize:
        raise UsageError("Python is dropping assertions. Unset PYTHONOPTIMIZE, and leave out -O.")
    options = resumed(options)
    cases = select_cases(options)
    if not cases:
        raise SetupError(
            "The selection holds no case. `rdma-conformance list` shows what there is."
        )
    required = requirements(options, cases)
    site = load_site(options.config) if options.config else Site()
    providers = load_providers(catalogue())
    expectations = load_entries(options, providers)
    if options.seed is None:
        options = replace(options, seed=int.from_bytes(os.urandom(4), "big"))
    return Request(options, cases, required, site, providers, expectations)


def find_targets(
    request: Request, only: Sequence[str] | None, note: Callable[[str], None]
) -> tuple[list[Target], list[Untested]]:
    """The ports to test, and those that turned out to be unusable."""
    options = request.options
    targets = []
    unusable: list[Untested] = []
    require_lockdep()
    with Probe(options.timeout_scale * slowdown()) as probe:
        ports = probe.ports()
        offered = [port for port in ports if only is None or port.device in only]
        for port in _choose_ports(options, offered):
            try:
                targets.append(_target(request, probe, port, ports))
            except SetupError as error:
                if options.device:
                    raise
                provider = provider_for(port.driver, request.providers).name
                unusable.append(Untested(port, provider, str(error)))
    if not targets:
        raise SetupError("\n".join(dict.fromkeys(each.cause for each in unusable)))
    for each in unusable:
        note(f"{port_label(each.port)} cannot be tested. {each.cause}")
    for remark in _unused_names(request, ports):
        note(remark)
    return targets, unusable


def _find(name: PortName, ports: Sequence[Port]) -> list[Port]:
    """The ports that a name stands for. Without a number, those that are up come first."""
    found = [port for port in ports if name.matches(port)]
    found = [port for port in found if port.device == name.device] or found
    found = [port for port in found if not port.representor] or found
    if found:
        return [port for port in found if port.state == "active"] or found[:1]
    numbers = [str(port.number) for port in ports if PortName(name.device).matches(port)]
    if numbers:
        raise SetupError(f"{name.device} has no port {name.number}. Choose {' or '.join(numbers)}.")
    devices = list(dict.fromkeys(port.device for port in ports))
    on_interface = [port.device for port in ports if port.netdev == name.device]
    hint = suggest(name.device, devices)
    if on_interface:
        hint = f"That is a network interface; use {' or '.join(on_interface)}."
    raise SetupError(f"There is no RDMA device {name.device!r} here. {hint}")


def _choose_ports(options: Options, ports: Sequence[Port]) -> list[Port]:
    named = [port for name in options.device for port in _find(name, ports)]
    if ports and not named and all(port.representor for port in ports):
        raise SetupError(
            "Every port here represents a port of an adapter's switch, and carries no RDMA. "
            "Run the suite where the functions themselves are, or insist with --device."
        )
    chosen = [
        port
        for port in dict.fromkeys(named or [port for port in ports if not port.representor])
        if not any(name.matches(port) for name in options.exclude)
    ]
    if not chosen:
        raise SetupError("No port is left to test. Exclude fewer devices.")
    if named:
        return chosen
    if active := [port for port in chosen if port.state == "active"]:
        return active
    states = ", ".join(f"{port_label(port)} is {port.state}" for port in chosen)
    raise SetupError(
        f"No port is active: {states}. Check the cable, bring the network interface up, "
        "and on InfiniBand start a subnet manager."
    )


def _target(request: Request, probe: Probe, port: Port, ports: Sequence[Port]) -> Target:
    options, site = request.options, request.site
    fabric = site.fabric(port)
    fabric = replace(fabric, wait_seconds=fabric.wait_seconds * slowdown())
    if options.gid_index is not None:
        fabric = overlay(fabric, {"gid_index": options.gid_index})
    probe.check_usable(port, fabric)

    peer = site.peer(options.peer, fabric) if options.peer else Peer()
    peer = replace(peer, separate_process=options.peer_process, lossy=peer.lossy or options.lossy)
    peer = replace(peer, python=options.peer_python or peer.python)
    if options.peer_device and options.peer:
        peer = replace(peer, device=options.peer_device.device, port=options.peer_device.number)
    elif options.peer_device:
        other = _find(options.peer_device, ports)[0]
        peer = replace(peer, device=other.device, port=other.number)
        if any(name.matches(other) for name in site.ports):
            peer = replace(peer, fabric=site.fabric(other))

    facts = probe.facts(port, fabric, peer)
    if extensions.installed():
        facts["extensions"] = extensions.as_facts()
    provider = provider_for(port.driver, request.providers)
    deviations = request.expectations.deviations(provider.name, facts, os.uname().version)
    remarks = tuple(filter(None, (why_unreadable(), probe.why_unmetered(port))))
    target = Target(port, fabric, peer, provider.name, provider.tuning, facts, deviations, remarks)
    return replace(target, promises=provider.promises, modes=provider.modes)


def _unused_names(request: Request, ports: Sequence[Port]) -> list[str]:
    """One file or script may serve many hosts, so these are remarks and not errors."""
    options, site = request.options, request.site
    labels = [port_label(port) for port in ports]
    remarks = [
        f"{origin} names {name}, which is not here. {suggest(str(name), labels, 'It is ignored.')}"
        for origin, names in (("--exclude", options.exclude), (options.config, site.ports))
        for name in names
        if not any(name.matches(port) for port in ports)
    ]
    if options.peer and site.peers and site.peer_section(options.peer) is None:
        hint = suggest(options.peer, site.peers, "The defaults apply.")
        remarks.append(f"{options.config} has no section for the peer {options.peer}. {hint}")
    known = [provider.name for provider in request.providers] + [port.driver for port in ports]
    remarks += [
        f"{entry.source} names no known provider: {name}. {suggest(name, known)}"
        for entry in request.expectations.entries
        for name in entry.providers
        if name not in map(str.lower, known)
    ]
    return remarks
