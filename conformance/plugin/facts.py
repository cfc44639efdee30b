"""The facts of a port's run: of both ends, and of the path between them."""

from __future__ import annotations

from typing import Any

from conformance.harness.testbed import Testbed
from conformance.race import build
from conformance.setting import Fabric, Peer, Port
from conformance.verbs import facts, sysfs


def collect(port: Port, fabric: Fabric, peer: Peer) -> dict[str, Any]:
    found = theirs = facts.of_port(port, fabric)
    target = Testbed(port, fabric, peer).side(1)
    if target.link is not None:
        theirs = found["peer"] = target.link.call("facts", target.port, target.fabric)
        target.link.close()
    elif target.port != port:
        theirs = found["peer"] = facts.of_port(target.port, target.fabric)
    # Soft devices of one kernel reach each other without touching an interface.
    same_kernel = theirs["boot_id"] == found["boot_id"]
    in_software = not (sysfs.device_folder(port.device) / "device/driver").exists()
    looped = same_kernel and (target.port == port or in_software)
    found["engine"] = build.fact()
    found["traffic"] = "looped back" if looped else "crossed a link"
    return found
