"""The suite's Python dependencies, fetched by the host for a guest's Python."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from conformance.lab.host import require_tool

# pip judges markers by the host's Python, and so would miss what pytest needs on an older one.
_BACKPORTS = ("exceptiongroup; python_version < '3.11'", "tomli; python_version < '3.11'")
_OF_THE_HOST = ("python-debian",)


def requirements_for(python: str, requirements: Iterable[str]) -> list[str]:
    """Those that apply to this version of Python, in one spelling and without markers."""
    environment = {"python_version": python, "python_full_version": f"{python}.0", "extra": ""}
    return sorted(
        f"{canonicalize_name(requirement.name)}{requirement.specifier}"
        for requirement in map(Requirement, (*requirements, *_BACKPORTS))
        if canonicalize_name(requirement.name) not in _OF_THE_HOST
        if requirement.marker is None or requirement.marker.evaluate(environment)
    )


def download_command(
    python: str, requirements: Iterable[str], folder: Path, machine: str = "x86_64"
) -> list[str]:
    """Only `pip download` holds a wheel's own Requires-Python against the guest's Python."""
    return [*_pip("download", python, machine), f"--dest={folder}", *requirements]


def install_command(python: str, folder: Path, target: Path, machine: str = "x86_64") -> list[str]:
    return [
        *_pip("install", python, machine),
        *("--no-compile", "--no-user", "--no-index", "--no-deps", "--ignore-requires-python"),
        f"--target={target}",
        *map(str, sorted(folder.glob("*.whl"))),
    ]


def _pip(action: str, python: str, machine: str) -> list[str]:
    if importlib.util.find_spec("pip"):
        pip = [sys.executable, "-m", "pip"]
    else:
        pip = [require_tool("pip3", "python3-pip")]
    return [
        *(*pip, action, "--no-input", "--only-binary=:all:"),
        *(f"--platform=manylinux2014_{machine}", f"--python-version={python}"),
    ]
