"""Applying patches to a copy of a kernel's RDMA source."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from conformance.lab.diffs import FileChange
from conformance.lab.host import require_tool, say
from conformance.lab.patches import Patch
from conformance.outcome import SetupError

CORE = "drivers/infiniband/core"
DRIVERS = {"rxe": "drivers/infiniband/sw/rxe", "siw": "drivers/infiniband/sw/siw"}
HEADERS = ("include/rdma", "include/uapi/rdma")
FOLDERS = (CORE, *DRIVERS.values(), *HEADERS)

# A series that changes the core changes every driver too, but no guest runs the others.
_IDLE = r"(^|/)(Documentation/|tools/|MAINTAINERS$|drivers/infiniband/(hw|ulp|sw/rdmavt)/)"
_SOURCE = re.compile(r"(?<!\.mod)\.[ch]$|^Makefile$")


def is_source(file: Path) -> bool:
    return bool(_SOURCE.search(file.name)) and not file.name.startswith(".")


def sources_in(tree: Path) -> dict[str, bytes]:
    files = (file for folder in FOLDERS for file in (tree / folder).rglob("*") if is_source(file))
    return {str(file.relative_to(tree)): file.read_bytes() for file in files}


def write_sources(sources: dict[str, bytes], tree: Path) -> None:
    """Write only those that differ, so that make sees the others as unchanged."""
    present = sources_in(tree)
    for name in present.keys() - sources.keys():
        (tree / name).unlink()
    for name, content in sources.items():
        if present.get(name) != content:
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).write_bytes(content)


def apply_patches(patches: Sequence[Patch], tree: Path, whose: str) -> None:
    """With no fuzz: a hunk may have moved, but its context must match."""
    for patch in patches:
        idle = []
        for change in patch.changes:
            if re.search(_IDLE, name := change.new or change.old or ""):
                idle.append(name)
            elif complaint := _apply(patch, change, tree):
                raise SetupError(f"{patch.title} does not apply to {whose}:\n{complaint}")
        if idle:
            say(f"{patch.title}: leaving out what no guest runs: {', '.join(idle)}")


def _apply(patch: Patch, change: FileChange, tree: Path) -> str | None:
    """Returns the complaint, if it fails."""
    path = _locate(patch, change.new or change.old or "", tree)
    if change.moved:
        origin = _locate(patch, change.old or "", tree)
        if not (tree / origin).is_file():
            return f"there is no {origin}"
        shutil.copyfile(tree / origin, tree / path)
        if change.moved == "rename":
            (tree / origin).unlink()
    if (tree / path).is_file() != bool(change.old):
        return f"there is no {path}" if change.old else f"{path} exists already"
    if not change.hunks:
        return None
    old, new = (path if name else "/dev/null" for name in (change.old, change.new))
    options = ("-p0", "--fuzz=0", "--forward", "--batch", "--no-backup-if-mismatch", "-r", "-")
    done = subprocess.run(
        [require_tool("patch", "patch"), *options, "-d", str(tree)],
        input=f"--- {old}\n+++ {new}\n{change.hunks}",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="latin-1",
    )
    return done.stdout.strip() if done.returncode else None


def _locate(patch: Patch, name: str, tree: Path) -> str:
    """Its path in the tree, from whichever folder the diff was made."""
    parts = PurePosixPath(name).parts
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    found = [tail for tail in tails if tail.startswith(tuple(f"{each}/" for each in FOLDERS))]
    if not found:
        # Made further down, so there is at most a/ or b/ to strip.
        endings = tuple(f"/{tail}" for tail in tails[: 2 if parts[:1] in (("a",), ("b",)) else 1])
        found = [path for path in sources_in(tree) if path.endswith(endings)]
    if len(found) != 1 or ".." in found[0].split("/") or not is_source(Path(found[0])):
        raise SetupError(
            f"{patch.title} changes {name}. --patch rebuilds only the C files and Makefiles of "
            "rxe, siw and the RDMA core, so apply it to a tree, and test that with --kernel."
        )
    return found[0]
