"""The list of bugs, and putting one back into a tree."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from conformance.outcome import SetupError
from tests.seeded.edits import edited
from tests.seeded.faults import read_toml

HERE = Path(__file__).parent
LIBRARIES = ("mlx4", "mlx5")


@dataclass(frozen=True)
class Bug:
    id: str  # of a real one, the commit of rdma-core that mended it
    real: bool
    library: str
    model: str
    what: str
    rules: list[str]  # the likeliest to catch it, which are tried first
    edit: list[dict[str, str]]


@cache
def bugs() -> dict[str, Bug]:
    return {
        entry["id"]: Bug(real=not prefix, library=library, **{"model": library, **entry})
        for prefix in ("", "invented-")
        for library in LIBRARIES
        for entry in read_toml(HERE / "bugs" / f"{prefix}{library}.toml")["bug"]
    }


def put_back(bug: Bug, clean: Path, tree: Path) -> None:
    """Make `tree` a copy of the clean one with this bug, and no earlier one."""
    shutil.rmtree(tree, ignore_errors=True)
    shutil.copytree(clean, tree, symlinks=True)
    for edit in bug.edit:
        path = tree / "providers" / bug.library / edit["file"]
        try:
            path.write_text(edited(path.read_text(encoding="utf-8"), edit), encoding="utf-8")
        except SetupError:
            raise SetupError(
                "Debian's source has changed. In tests/replayed/bugs/, move "
                f"this edit of {bug.id}: {edit}"
            ) from None
