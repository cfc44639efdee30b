"""What the host knows of Debian's archive: a mirror, a proxy and keys."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from conformance.lab.guests import GUESTS
from conformance.outcome import SetupError

MIRROR_VARIABLE = "RDMA_CONFORMANCE_MIRROR"
KEYRING_VARIABLE = "RDMA_CONFORMANCE_KEYRING"

KEYRING = "usr/share/keyrings/debian-archive-keyring.gpg"
RELEASES = tuple(dict.fromkeys(guest.release for guest in GUESTS.values()))

_DEBIAN_SUITES = {*RELEASES, "buster", "forky", "duke", "sid", "testing", "unstable"}
# Other vendors call their suites "stable" too.
_SHARED_SUITES = {"stable", "oldstable"}


def find_mirror(apt_folder: Path = Path("/etc/apt")) -> str | None:
    """The host's Debian mirror, or None if its apt knows of none."""
    if os.environ.get(MIRROR_VARIABLE):
        return os.environ[MIRROR_VARIABLE]
    files = [apt_folder / "sources.list", *sorted(apt_folder.glob("sources.list.d/*"))]
    candidates = []
    for file in files:
        parse = {".list": one_line_sources, ".sources": deb822_sources}.get(file.suffix)
        if parse and os.access(file, os.R_OK):
            text = file.read_text(encoding="utf-8-sig", errors="replace")
            candidates += [source for source in parse(text) if _could_be_debian(*source)]
    return max(candidates, key=lambda source: _likeness(*source))[0] if candidates else None


def _could_be_debian(uri: str, suite: str, components: list[str]) -> bool:
    return (
        "main" in components
        and suite in _DEBIAN_SUITES | _SHARED_SUITES
        and not uri.startswith("cdrom:")
        and (suite in _DEBIAN_SUITES or _likeness(uri, suite, components) > 0)
    )


def _likeness(uri: str, suite: str, components: list[str]) -> int:
    return 2 * bool(re.fullmatch(r"[\w+]+://[^/]+/debian/?", uri)) + ("debian" in uri)


def one_line_sources(text: str) -> Iterator[tuple[str, str, list[str]]]:
    """The address, suite and components of each binary source in a sources.list."""
    for line in text.splitlines():
        words = re.sub(r"(?<=\s)\[.*?\]", "", line.partition("#")[0]).split()
        if len(words) >= 3 and words[0] == "deb":
            yield words[1], words[2], words[3:]


def deb822_sources(text: str) -> Iterator[tuple[str, str, list[str]]]:
    """The same for a .sources file."""
    from debian.deb822 import Deb822  # guests import this module too, and lack it

    # One at a time, since its own iterator ends at the first paragraph that it cannot read.
    for stanza in map(Deb822, re.split(r"\n\s*\n", text)):
        fields = {name.lower(): value.split() for name, value in stanza.items()}
        enabled = "".join(fields.get("enabled", [])).lower() not in ("no", "false")
        if enabled and "deb" in fields.get("types", []):
            for uri in fields.get("uris", []):
                for suite in fields.get("suites", []):
                    yield uri, suite, fields.get("components", [])


def host_keyring() -> Path:
    keyring = Path(os.environ.get(KEYRING_VARIABLE) or f"/{KEYRING}")
    if not keyring.is_file():
        raise SetupError(
            f"Debian's keys are not in {keyring}. Install the package debian-archive-keyring, "
            f"or name a keyring in {KEYRING_VARIABLE}."
        )
    return keyring


def proxy_variables() -> dict[str, str]:
    """The proxies of the host's apt, whose configuration mmdebstrap does not read."""
    if not shutil.which("apt-config"):
        return {}
    query = ["http_proxy", "Acquire::http::Proxy", "https_proxy", "Acquire::https::Proxy"]
    answer = subprocess.run(["apt-config", "shell", *query], capture_output=True, text=True)
    pairs = (word.partition("=") for word in shlex.split(answer.stdout))
    return {name: value for name, _, value in pairs if "://" in value}
