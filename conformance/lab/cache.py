"""The lab's cache: entries appear whole or not at all, and are built once."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from conformance.outcome import SetupError

_SECONDS_TO_KEEP_UNUSED = 7 * 24 * 3600


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    home = Path(base) if os.path.isabs(base) else Path.home() / ".cache"
    return home / "rdma-conformance" / "lab"


def cache_key(*ingredients: object) -> str:
    """A short name for JSON data."""
    return hashlib.sha256(json.dumps(ingredients, sort_keys=True).encode()).hexdigest()[:12]


def build_once(entry: Path, build: Callable[[Path], None], on_wait: Callable[[], None]) -> None:
    """Unless `entry` exists, have `build` fill an empty folder, which then becomes `entry`."""
    if os.path.isdir(entry):
        return
    with locked(entry.with_name(f"{entry.name}.lock"), on_wait):
        if entry.is_dir():
            return
        partial = entry.with_name(f"{entry.name}.partial")
        # Whoever left this no longer holds the lock, so is dead.
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            build(partial)
            for file in partial.iterdir():
                _flush(file)
            partial.rename(entry)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def forget_unused(entries: Iterable[Path], seconds: float) -> None:
    """Remove those of these entries that have not been touched for so long."""
    for entry in entries:
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > seconds:
                shutil.rmtree(entry.rename(entry.with_name(f"{entry.name}.partial")))


def forget_old(entry: Path) -> None:
    """Mark `entry` as used, and remove its kin of other keys that a week has not seen used."""
    with suppress(OSError):
        os.utime(entry)
    kin = f"{entry.name.rpartition('-')[0]}-{'[0-9a-f]' * 12}"
    forget_unused(entry.parent.glob(kin), _SECONDS_TO_KEEP_UNUSED)


def replace_file(source: Path, target: Path) -> None:
    """Copy `source` so that a reader of `target` sees the old file or the new, never a mix."""
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        copy = Path(folder, target.name)
        shutil.copyfile(source, copy)
        _flush(copy)
        copy.replace(target)


@contextmanager
def locked(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold a lock that the kernel frees if this process dies."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.open("a")
    except OSError as error:
        cure = "Make it writable"
        if cache_folder() in path.parents:
            cure += ", or set XDG_CACHE_HOME to another folder"
        raise SetupError(f"cannot write in {path.parent}: {error.strerror}. {cure}.") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
