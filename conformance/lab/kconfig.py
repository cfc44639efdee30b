"""Kernel configurations, and the fragments that say what the lab needs of one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from conformance.lab.architectures import Architecture
from conformance.outcome import SetupError

LAB_FRAGMENT = Path(__file__).with_name("kernel_config") / "lab.config"
DEBUG_FRAGMENT = LAB_FRAGMENT.with_name("debug.config")
DRIVER_OPTIONS = {"rxe": "RDMA_RXE", "siw": "RDMA_SIW"}

Config = Mapping[str, str]


def parse_config(text: str) -> dict[str, str]:
    """The options that are set, without their CONFIG_."""
    found = re.findall(r"^CONFIG_(\w+)=(.*?)\s*$", text, re.MULTILINE)
    return {name: value.strip('"') for name, value in found if value != "n"}


def read_config(file: Path) -> dict[str, str]:
    return parse_config(file.read_text(encoding="utf-8-sig", errors="replace"))


def missing_options(config: Config, fragment: Path, arch: Architecture) -> list[str]:
    """Of the paragraphs that are headed "required". Built in will do for a module."""
    headings = ("# required:", f"# required on {arch.name}\n")
    paragraphs = fragment.read_text(encoding="utf-8").split("\n\n")
    required = parse_config("\n".join(each for each in paragraphs if each.startswith(headings)))
    return [
        f"CONFIG_{name}={value}"
        for name, value in required.items()
        if config.get(name) not in (value, "y")
    ]


def kinds_in(config: Config) -> list[str]:
    return [kind for kind, option in DRIVER_OPTIONS.items() if option in config]


def check_config(config: Config, arch: Architecture, whose: str) -> None:
    if arch.kernel_option not in config:
        raise SetupError(f"{whose} is not a kernel for {arch.name}. Name its CPU with --arch.")
    missing = missing_options(config, LAB_FRAGMENT, arch)
    if not kinds_in(config):
        missing.append(" or ".join(f"CONFIG_{name}=m" for name in DRIVER_OPTIONS.values()))
    if missing:
        raise SetupError(
            f"{whose} lacks {', '.join(missing)}. In its tree, run\n"
            f"  scripts/kconfig/merge_config.sh -m .config {LAB_FRAGMENT} && make olddefconfig"
        )
