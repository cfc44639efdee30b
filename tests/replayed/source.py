"""The source of rdma-core as Debian ships it, whatever release this host runs."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path

from conformance.lab import archive
from conformance.lab.cache import build_once, cache_folder
from conformance.lab.host import require_tool, say
from conformance.outcome import SetupError

RELEASE = "trixie"


def clean_tree() -> Path:
    tree = cache_folder() / "replayed" / f"rdma-core-{RELEASE}"
    build_once(tree, _fetch, on_wait=lambda: say("waiting for another run's download"))
    return tree


def _fetch(tree: Path) -> None:
    """apt checks the tarball against the signed index. It gets a state of its own."""
    mirror = archive.find_mirror()
    if not mirror:
        raise SetupError(f"found no Debian mirror. Name one in {archive.MIRROR_VARIABLE}.")
    say(f"fetching {RELEASE}'s source of rdma-core")
    with tempfile.TemporaryDirectory(prefix="rdma-replayed-") as scratch:
        work = Path(scratch)
        (work / "lists" / "partial").mkdir(parents=True)
        line = f"deb-src [signed-by={archive.host_keyring()}] {mirror} {RELEASE} main\n"
        (work / "sources.list").write_text(line)
        settings = (
            *(f"Dir::Etc::SourceList={work}/sources.list", "Dir::Etc::SourceParts=/dev/null"),
            *(f"Dir::State::Lists={work}/lists", f"Dir::Cache={work}"),
            "APT::Update::Error-Mode=any",
        )
        apt = [require_tool("apt-get", "apt"), *(f"-o{setting}" for setting in settings)]
        _run(work, *apt, "update")
        # A mirror may lack the .dsc, and Debian's own patches touch neither library.
        _run(work, *apt, "source", "--download-only", "--tar-only", "rdma-core")
        (tarball,) = work.glob("rdma-core_*.orig.tar.*z")
        _run(tree, "tar", "-xf", str(tarball), "--strip-components=1", "--no-same-owner")


def _run(folder: Path, *command: str) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
    if done.returncode:
        raise SetupError(
            f"rdma-core's source could not be fetched:\n{done.stderr.strip()}\nName another mirror "
            f"in {archive.MIRROR_VARIABLE}, or newer keys in {archive.KEYRING_VARIABLE}."
        )
