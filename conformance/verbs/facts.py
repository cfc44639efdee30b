"""The facts of a run: what was tested, and on what."""

from __future__ import annotations

import ctypes
import json
import os
import platform
import re
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from conformance.outcome import SetupError
from conformance.setting import (
    MODEL_VARIABLE,
    TESTED_VARIABLE,
    TREE_FACTS,
    TREE_VARIABLE,
    Fabric,
    Port,
)
from conformance.verbs import builds, sysfs

_VARIABLES = ("MLX4_", "MLX5_", "MLX_", "RDMAV_", "IBV_", "HUGE_", "VERBS_LOG_", "RDMACM_")
_ATOMIC_CAPS = ("none", "hca", "glob")


def of_port(port: Port, fabric: Fabric) -> dict[str, Any]:
    from conformance.verbs.device import describe, open_context

    limits, address, gid_index, *_ = describe(port, fabric)
    with closing(open_context(port)) as context:
        attributes = context.query_device()
        capabilities = limits._asdict()
        del capabilities["transport"]
        capabilities["atomic_cap"] = _ATOMIC_CAPS[limits.atomic_cap]
        with suppress(OSError):  # only the cases of rdma_cm need it
            ctypes.CDLL("librdmacm.so.1")
        libraries = _loaded_libraries()
        provider = provider_library(libraries, port.driver)
        verbs, cm = (_named(libraries, name) for name in ("libibverbs.", "librdmacm."))
        pyverbs = sys.modules["pyverbs.device"].__file__ or ""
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
            "pyverbs": str(Path(pyverbs).parent),
            "provider_library": provider,
            "firmware": attributes.fw_version,
            "vendor_id": f"{attributes.vendor_id:#x}",
            "vendor_part_id": attributes.vendor_part_id,
            "link_layer": port.link_layer,
            "transport": port.transport,
            "mtu": address.mtu,
            "gid_index": gid_index,
            "gid": address.gid,
            "address": address.ip,
            "capabilities": capabilities,
            "environment": _environment(port.driver),
            **({"model": model} if (model := os.environ.get(MODEL_VARIABLE)) else {}),
            **tree_of(verbs, provider),
            **json.loads(os.environ.get(TESTED_VARIABLE) or "{}"),
            **_builds(port, [provider, verbs, cm], pyverbs),
        }


def _builds(port: Port, libraries: list[str], pyverbs: str) -> dict[str, Any]:
    found: dict[str, Any] = {"libraries": builds.of_libraries(libraries)}
    files = [*libraries, pyverbs]
    if not os.environ.get(MODEL_VARIABLE):  # where the kernel takes no part
        found["modules"] = builds.of_modules(port.device, port.driver)
        found["kernel_build_id"] = builds.of_kernel()
        files += builds.kernel_files(platform.release())
    return {**found, "packages": builds.packages(files)}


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
    return {"rdma_core": tree["version"], "rdma_core_tree": tree}


def release_of(library: str) -> str:
    """rdma-core's release ends its libraries' names: libibverbs.so.1.14.56.1 is from 56.1."""
    found = re.search(r"\.so\.\d+\.\d+\.(\d+(?:\.\d+)*)", library)
    return found[1] if found else "unknown"


def provider_library(libraries: list[str], driver: str) -> str:
    """libibverbs loads every provider that is installed, so pick this driver's."""
    stem = re.escape(re.sub(r"_(core|ib)\b.*", "", driver))
    named = (path for path in libraries if re.match(rf"lib{stem}(verbs)?[-.]", Path(path).name))
    return next(named, "unknown")


def _named(libraries: list[str], start: str) -> str:
    return next((path for path in libraries if Path(path).name.startswith(start)), "")


def _loaded_libraries() -> list[str]:
    rows = (line.split(None, 5) for line in sysfs.read(Path("/proc/self/maps")).splitlines())
    return sorted({row[5] for row in rows if len(row) == 6 and ".so" in row[5]})


def _environment(driver: str) -> dict[str, str]:
    prefixes = (*_VARIABLES, f"{driver.upper()}_", "LD_PRELOAD", "LD_LIBRARY_PATH")
    return {name: value for name, value in sorted(os.environ.items()) if name.startswith(prefixes)}
