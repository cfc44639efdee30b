"""Running a build tool, and passing on its own complaint."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from conformance.lab.host import child
from conformance.outcome import SetupError

_LINES_OF_MESSAGE = 40
_FIRST_ERROR = r"^.*(error:|ERROR:|\*\*\*|undefined reference)"


def run_tool(command: Sequence[str], failure: str, log: Path | None = None) -> str:
    """The tool's output. If it fails, the error begins with `failure`, and `log` has it all."""
    with child(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        output = process.communicate()[0].decode(errors="replace")
    if process.returncode:
        first = re.search(_FIRST_ERROR, output, re.MULTILINE)
        lines = output[first.start() if first else 0 :].splitlines()[:_LINES_OF_MESSAGE]
        if log:
            log.write_text(output, encoding="utf-8")
            lines.append(f"The log is {log}")
        raise SetupError("\n".join([f"{failure}:", *lines]))
    return output


def parallel_make() -> list[str]:
    """The user's own -j, in MAKEFLAGS, stands."""
    if re.search(r"(^|\s)-(j|-jobs)", os.environ.get("MAKEFLAGS", "")):
        return ["make", "-s"]
    return ["make", "-s", f"-j{len(os.sched_getaffinity(0))}"]


def sha256(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def commit_of(tree: Path) -> dict[str, str]:
    """The `commit` of a git checkout, which ends in -dirty if tracked files have changed."""
    if not (tree / ".git").exists() or not shutil.which("git"):
        return {}
    # `git describe --dirty` would write to the tree's index.
    git = ("git", "--no-optional-locks", "-C", str(tree))
    commit, changes = (
        subprocess.run([*git, *words], capture_output=True).stdout.strip()
        for words in (("rev-parse", "-q", "--verify", "HEAD"), ("status", "-s", "-uno"))
    )
    return {"commit": commit.decode() + ("-dirty" if changes else "")} if commit else {}
