"""`devices`: the ports of this host, and whether each can be tested."""

from __future__ import annotations

import argparse

from conformance.config.options import parse_options
from conformance.config.providers import load_providers, provider_for
from conformance.config.site import Site, load_site
from conformance.outcome import SetupError
from conformance.plugin.probe import Probe
from conformance.render.progress import emit
from conformance.render.text import columns, printable
from conformance.results.status import NO_VERDICT
from conformance.rules import catalogue


def main(arguments: argparse.Namespace) -> int:
    options = parse_options(vars(arguments))
    site = load_site(options.config) if options.config else Site()
    providers = load_providers(catalogue())
    rows = [["PORT", "PROVIDER", "TRANSPORT", "LINK", "STATE", "INTERFACE", "USABLE"]]
    problems = []
    with Probe() as probe:
        ports = probe.ports()
        for port in ports:
            name, usable = f"{port.device}:{port.number}", "yes"
            try:
                probe.check_usable(port, site.fabric(port))
            except SetupError as error:
                usable = "no"
                problems.append(f"{name}: {error}")
            provider = provider_for(port.driver, providers).name
            details = [port.transport, port.link_layer, port.state, port.netdev or "-"]
            rows.append([printable(cell) for cell in (name, provider, *details, usable)])
    emit("\n".join([*columns(rows), *map(printable, problems)]))
    return 0 if len(problems) < len(ports) else NO_VERDICT
