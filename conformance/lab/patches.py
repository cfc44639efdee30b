"""Patches as people have them: a diff, the output of git format-patch, a saved mail or an mbox."""

from __future__ import annotations

import codecs
import email
import email.policy
import gzip
import io
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from email.message import Message
from pathlib import Path

from conformance.lab.diffs import Damaged, FileChange, parse_diff
from conformance.outcome import SetupError

MOST_MIB = 32
_MBOX_LINE = re.compile(rb"^From \S+ +\w{3},? +\w{3} .*\d{4}.*\n(?=[\w-]+:)", re.MULTILINE)
_MAIL = re.compile(rb"(?:[\w-]+:.*\n(?:[ \t].*\n)*)+\n")
_REPLY = re.compile(r"\s*(re|aw|sv)\s*:", re.IGNORECASE)


@dataclass(frozen=True)
class Patch:
    file: Path
    subject: str  # empty if it is a plain diff
    changes: tuple[FileChange, ...]

    @property
    def title(self) -> str:
        return f"{self.file} ({self.subject})" if self.subject else str(self.file)


def read_patches(file: Path) -> list[Patch]:
    """In the order in which they apply."""
    patches = []
    for subject, text in _messages(_content(file)):
        try:
            patches.append(Patch(file, subject, tuple(parse_diff(text))))
        except Damaged as error:
            title = Patch(file, subject, ()).title
            raise SetupError(f"{title} is damaged: {error}. Save or make it again.") from None
    patches = [patch for patch in patches if patch.changes]
    # In a thread, a diff in a reply is a reviewer's suggestion.
    patches = [patch for patch in patches if not _REPLY.match(patch.subject)] or patches
    if not patches:
        raise SetupError(
            f"{file} holds no unified diff. Give the output of `git diff`, `git format-patch` "
            "or `diff -u`, or a mail saved whole."
        )
    return _in_order(patches)


def _content(file: Path) -> bytes:
    most = MOST_MIB << 20
    with file.open("rb") as stream:
        content = stream.read(most + 1)
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(most + 1)
    except (OSError, EOFError, zlib.error):
        raise SetupError(f"{file} is damaged: it does not decompress.") from None
    if len(content) > most:
        raise SetupError(f"{file} is over {MOST_MIB} MiB. Apply it to a tree, and use --kernel.")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # PowerShell's ">"
        content = content.decode("utf-16", "replace").encode()
    return _with_newlines(content.removeprefix(codecs.BOM_UTF8)).lstrip(b"\n")


def _with_newlines(content: bytes) -> bytes:
    return re.sub(rb"\r+\n|\r", b"\n", content)


def _messages(content: bytes) -> list[tuple[str, str]]:
    """The subject and the text of each. Latin-1 keeps every byte as it is."""
    messages = []
    for piece in _MBOX_LINE.split(content):
        head = _MAIL.match(piece)
        if head and re.search(rb"^(subject|content-type):", head[0], re.IGNORECASE | re.MULTILINE):
            mail = email.message_from_bytes(piece, policy=email.policy.default)
            subject, piece = " ".join(str(mail["subject"] or "").split()), _body(mail)
        else:
            subject = ""
        messages.append((subject, piece.decode("latin-1")))
    return messages


def _body(mail: Message) -> bytes:
    """With its attachments, and without the HTML that some mailers send as well."""
    parts = (part for part in mail.walk() if part.get_content_type() != "text/html")
    payloads = (part.get_payload(decode=True) for part in parts)
    return b"\n".join(_with_newlines(each) for each in payloads if isinstance(each, bytes))


def _in_order(patches: Sequence[Patch]) -> list[Patch]:
    """A mailbox has a series in the order of its arrival."""
    found = [re.match(r"\[[^]]*?(\d+)/(\d+) *\]", patch.subject) for patch in patches]
    places = [(int(each[1]), int(each[2])) for each in found if each]
    versions = {tuple(re.findall(r"^\[[^]]*?[vV](\d+)\b", patch.subject)) for patch in patches}
    if len(set(places)) < len(places) or len({of for _, of in places}) > 1 or len(versions) > 1:
        raise SetupError(
            f"{patches[0].file} holds more than one series, or version of one. "
            "Save each by itself, as `b4 am` does."
        )
    if len(places) < len(patches):
        return list(patches)
    return [patch for _, patch in sorted(zip(places, patches), key=lambda pair: pair[0])]
