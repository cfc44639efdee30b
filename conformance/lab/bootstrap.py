"""Running mmdebstrap, as root or not, and explaining its failures."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from conformance.lab import archive
from conformance.lab.architectures import AMD64, Architecture
from conformance.lab.host import child, require_tool, say
from conformance.outcome import SetupError

# Our own scripts announce their steps; of mmdebstrap's, only the long ones are worth a line.
_PROGRESS = re.compile(r"lab: (.*)|I: ((?:running apt-get|downloading|installing) .*?)\.*$")
_UNKNOWN_KEY = r"NO_PUBKEY|Missing key|EXPKEYSIG"
_CURES = (
    (r"No space left on device", "Free 3 GB in TMPDIR and 1 GB in the cache."),
    (
        r"^E: .*(unshare|sub[ug]id|new[ug]idmap)",
        "Without root the build needs user namespaces, and a range for you in /etc/subuid and "
        "/etc/subgid. Add one with `usermod --add-subuids --add-subgids`, or build as root.",
    ),
    (r"is expired", f"Name a mirror that is up to date in {archive.MIRROR_VARIABLE}."),
    (r"not valid yet", "Set this host's clock."),
    (_UNKNOWN_KEY, f"Name a keyring with this release's keys in {archive.KEYRING_VARIABLE}."),
    (
        r"Failed to fetch|does not have a Release file|Malformed entry",
        f"Check the network, or name another Debian mirror in {archive.MIRROR_VARIABLE}.",
    ),
    (r"No matching distribution", "Check that pip can reach its package index."),
    (
        r"^E: .*(binfmt|can neither be executed|arch-test)",
        "A guest for another CPU needs qemu-user-static, binfmt-support and arch-test.",
    ),
    (r"noexec|nodev", "Set TMPDIR to a folder that is mounted without noexec and nodev."),
)


class BuildFailed(SetupError):
    def __init__(self, output: str, log: Path) -> None:
        lines = output.strip().splitlines() or ["no output"]
        cause = next((line for line in lines if line.startswith(("E: ", "ERROR: "))), lines[-1])
        cures = (cure for sign, cure in _CURES if re.search(sign, output, re.MULTILINE))
        parts = (f"the guest could not be built ({cause}).", next(cures, ""), f"The log is {log}")
        super().__init__(" ".join(filter(None, parts)))
        self.output = output


@contextmanager
def bootstrap(log: Path, arch: Architecture = AMD64) -> Iterator[Bootstrap]:
    log.write_bytes(b"")
    # Without root, mmdebstrap works as another user, who has to reach its files.
    parent = Path(tempfile.gettempdir())
    if not all(folder.stat().st_mode & 0o001 for folder in (parent, *parent.parents)):
        parent = Path("/tmp")
    with tempfile.TemporaryDirectory(prefix="rdma-lab-build-", dir=parent) as work:
        os.chmod(work, 0o711)
        yield Bootstrap(Path(work), log, arch)


class Bootstrap:
    """One build: a folder to work in, a log, and the keys that are trusted so far."""

    def __init__(self, work: Path, log: Path, arch: Architecture) -> None:
        self.work = work
        self._log = log
        self._mmdebstrap = [
            require_tool("mmdebstrap", "mmdebstrap"),
            *(f"--architectures={arch.name}", "--format=null"),
            f"--mode={'root' if os.geteuid() == 0 else 'unshare'}",
        ]
        if os.geteuid() != 0:
            require_tool("newuidmap", "uidmap")
        self._keyring = work / "keyring.gpg"
        self._keyring.write_bytes(archive.host_keyring().read_bytes())
        self._keyring.chmod(0o644)
        self._environment = {
            **archive.proxy_variables(),
            **os.environ,
            "PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin",
            "TMPDIR": str(work.parent),
            **arch.user_emulation,
        }
        self._mirror = archive.find_mirror() or self._default_mirror()

    def install(self, suites: Sequence[str], *options: str) -> None:
        """Make a root from these suites, the release first. Only what hooks save is kept."""
        sources = [f"deb [signed-by={self._keyring}] {self._mirror} {s} main" for s in suites]
        command = [*self._mmdebstrap, *options, suites[0], "-", *sources]
        try:
            self._run_mmdebstrap(command)
        except BuildFailed as failure:
            position = archive.RELEASES.index(suites[0])
            if position == 0 or not re.search(_UNKNOWN_KEY, failure.output):
                raise
            self._trust_keys_from(archive.RELEASES[position - 1])
            self._run_mmdebstrap(command)

    def _run_mmdebstrap(self, command: Sequence[str]) -> None:
        self.run(command, cwd="/", env=self._environment)

    def run(self, command: Sequence[str], **options: object) -> None:
        """Run one step of the build, logging all its output and showing its progress."""
        lines = []
        started = child(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
        with self._log.open("ab", buffering=0) as log, started as process:
            for line in process.stdout or ():
                log.write(line)
                lines.append(line.decode(errors="replace"))
                if step := _PROGRESS.match(lines[-1]):
                    say(step[1] or step[2])
            if process.wait():
                raise BuildFailed("".join(lines), self._log)

    def _trust_keys_from(self, release: str) -> None:
        """Each release ships the keys of the next, so an old keyring can vouch for a new one."""
        say(f"this host's Debian keys are too old; fetching those that {release} ships")
        newer = self.work / "newer.gpg"
        self.install(
            [release],
            *("--variant=extract", "--include=debian-archive-keyring"),
            f"--extract-hook=download /{archive.KEYRING} {shlex.quote(str(newer))}",
        )
        self._keyring.write_bytes(newer.read_bytes())

    def _default_mirror(self) -> str:
        """mmdebstrap tells which mirror it would choose only by writing a sources.list."""
        sources = self.work / "sources.list"
        save = f"--setup-hook=download /etc/apt/sources.list {shlex.quote(str(sources))}"
        try:
            self._run_mmdebstrap([*self._mmdebstrap, save, "--setup-hook=false", "stable", "-"])
        except BuildFailed:
            if not sources.exists():
                raise
        for address, _, _ in archive.one_line_sources(sources.read_text()):
            return address
        raise SetupError(f"found no Debian mirror. Name one in {archive.MIRROR_VARIABLE}.")
