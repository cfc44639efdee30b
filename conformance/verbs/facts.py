"""The facts of a run: what was tested, and on what."""

from __future__ import annotations

import json
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

from conformance.outcome import SetupError
from conformance.race import build
from conformance.setting import TREE_FACTS, TREE_VARIABLE, Fabric, Peer, Port
from conformance.verbs import sides, sysfs

_VARIABLES = ("MLX4_", "MLX5_", "MLX_", "RDMAV_", "IBV_", "HUGE_", "VERBS_LOG_", "RDMACM_")
_ATOMIC_CAPS = ("none", "hca", "glob")


def collect(port: Port, fabric: Fabric, peer: Peer) -> dict[str, Any]:
    found = of_port(port, fabric)
    target = sides.target_side(port, fabric, peer)
    theirs = found
    if target.link is not None:
        theirs = found["peer"] = target.link.call("facts", target.port, target.fabric)
        target.link.close()
    elif target.port != port:
        theirs = found["peer"] = of_port(target.port, target.fabric)
    # Soft devices of one kernel reach each other without touching an interface.
    same_kernel = theirs["boot_id"] == found["boot_id"]
    in_software = not (sysfs.device_folder(port.device) / "device/driver").exists()
    looped = same_kernel and (target.port == port or in_software)
    found["engine"] = build.fact()
    found["traffic"] = "looped back" if looped else "crossed a link"
    return found


def of_port(port: Port, fabric: Fabric) -> dict[str, Any]:
    from conformance.verbs.domain import Domain

    domain = Domain(port, fabric)
    try:
        attributes = domain.context.query_device()
        capabilities = domain.limits._asdict()
        del capabilities["transport"]
        capabilities["atomic_cap"] = _ATOMIC_CAPS[domain.limits.atomic_cap]
        libraries = _loaded_libraries()
        provider = provider_library(libraries, port.driver)
        verbs = next((path for path in libraries if Path(path).name.startswith("libibverbs.")), "")
        return {
            "host": platform.node(),
            "boot_id": sysfs.read(Path("/proc/sys/kernel/random/boot_id")),
            "device": port.device,
            "port": port.number,
            "driver": port.driver,
            "kernel": platform.release(),
            "machine": platform.machine(),
            "cpus": len(os.sched_getaffinity(0)),
            "python": platform.python_version(),
            "rdma_core": release_of(verbs),
            "verbs_library": verbs,
            "pyverbs": str(Path(sys.modules["pyverbs.device"].__file__ or "").parent),
            "provider_library": provider,
            "firmware": attributes.fw_version,
            "vendor_id": f"{attributes.vendor_id:#x}",
            "vendor_part_id": attributes.vendor_part_id,
            "link_layer": port.link_layer,
            "transport": port.transport,
            "mtu": domain.address.mtu,
            "gid_index": domain.route.gid_index,
            "gid": domain.address.gid,
            "address": domain.address.ip,
            "capabilities": capabilities,
            "environment": _environment(port.driver),
            **tree_of(verbs, provider),
        }
    finally:
        domain.close()


def tree_of(*libraries: str) -> dict[str, Any]:
    """The source tree that is under test, if any. No other library may pass for one of its."""
    if not (folder := os.environ.get(TREE_VARIABLE)):
        return {}
    tree = json.loads(Path(folder, TREE_FACTS).read_text(encoding="utf-8"))
    for library in libraries:
        if Path(library).parent != Path(folder).resolve():
            raise SetupError(
                f"The device runs on {library}, which was not built from {tree['path']}. "
                "Check LD_PRELOAD and LD_LIBRARY_PATH."
            )
    return {"rdma_core_tree": tree}


def release_of(library: str) -> str:
    """rdma-core's release ends its libraries' names: libibverbs.so.1.14.56.1 is from 56.1."""
    found = re.search(r"\.so\.\d+\.\d+\.(\d+(?:\.\d+)*)", library)
    return found[1] if found else "unknown"


def provider_library(libraries: list[str], driver: str) -> str:
    """libibverbs loads every provider that is installed, so pick this driver's."""
    stem = re.escape(re.sub(r"_(core|ib)\b.*", "", driver))
    named = (path for path in libraries if re.match(rf"lib{stem}(verbs)?[-.]", Path(path).name))
    return next(named, "unknown")


def _loaded_libraries() -> list[str]:
    rows = (line.split(None, 5) for line in sysfs.read(Path("/proc/self/maps")).splitlines())
    return sorted({row[5] for row in rows if len(row) == 6 and ".so" in row[5]})


def _environment(driver: str) -> dict[str, str]:
    prefixes = (*_VARIABLES, f"{driver.upper()}_", "LD_PRELOAD", "LD_LIBRARY_PATH")
    return {name: value for name, value in sorted(os.environ.items()) if name.startswith(prefixes)}
