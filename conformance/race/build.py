"""Compiling the engine on first use, against the libibverbs that this process has loaded."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from conformance.verbs import abi

SOURCES = Path(__file__).with_name("native")

_FLAGS = ("-std=gnu11", "-O2", "-fPIC", "-shared", "-pthread", "-Wall", "-Wextra")
_ATOMIC_WRITE_PROBE = "#include <infiniband/verbs.h>\nint probe = IBV_WR_ATOMIC_WRITE;\n"
_COMPILE_SECONDS = 240
_DIGEST_BYTES = hashlib.sha256().digest_size


class Unavailable(Exception):
    """There is no engine here. The message names the cause and the cure."""


def engine() -> ctypes.CDLL | None:
    found = _loaded()
    return None if isinstance(found, str) else found


def fact() -> str:
    """What the report says of the engine."""
    found = _loaded()
    return f"python: {found}" if isinstance(found, str) else "native"


@functools.cache
def _loaded() -> ctypes.CDLL | str:
    try:
        return load(_compiler(), _verbs_library(), cache_folder())
    except Unavailable as reason:
        return str(reason)


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    home = base if os.path.isabs(base) else os.path.expanduser("~/.cache")
    return Path(home, "rdma-conformance")


def load(compiler: Sequence[str], library: Path, cache: Path) -> ctypes.CDLL:
    """A cache that cannot be used costs only time: the engine is then built afresh."""
    cached = cache / f"engine-{_key(compiler, library)}.so"
    with suppress(OSError):
        if _is_whole(cached.read_bytes()):
            return ctypes.CDLL(str(cached))
    try:
        with tempfile.TemporaryDirectory(prefix="rdma-conformance-") as folder:
            built = Path(folder, cached.name)
            _compile(compiler, library, built)
            with suppress(OSError):
                _publish(built, cached)
                return ctypes.CDLL(str(cached))
            return ctypes.CDLL(str(built))
    except OSError as error:
        raise Unavailable(
            f"the race engine could not be stored and loaded ({error}). Point XDG_CACHE_HOME to a "
            "folder that is writable and not mounted noexec."
        ) from None


def program(source: str, output: Path) -> None:
    """Builds a reproducer as its own first lines say."""
    compiler, libraries = _compiler(), ["-libverbs", *["-lrdmacm"] * ("rdma_cma.h" in source)]
    done = _run([*compiler, "-o", str(output), "-xc", "-", *libraries, "-lpthread"], source)
    if done.returncode:
        raise Unavailable(
            f"{compiler[0]} could not build it ({_first_error(done):.300}). Install the headers of "
            "libibverbs and librdmacm."
        )


def _first_error(done: subprocess.CompletedProcess[str]) -> str:
    lines = done.stderr.splitlines() or ["it printed nothing"]
    return next((line for line in lines if "error" in line), lines[-1]).strip()


def _compiler() -> list[str]:
    try:
        named = shlex.split(os.environ.get("CC", ""))
        flags = shlex.split(os.environ.get("CFLAGS", ""))
    except ValueError as error:
        raise Unavailable(f"CC or CFLAGS cannot be read ({error}). Correct it.") from None
    for name in named[:1] or ("cc", "gcc", "clang"):
        if path := shutil.which(name):
            return [path, *named[1:], *flags]
    if named:
        raise Unavailable(f"CC names {named[0]}, which is not a program here. Correct or unset it.")
    raise Unavailable("no C compiler was found. Install gcc and the libibverbs headers.")


def _verbs_library() -> Path:
    with suppress(OSError):
        abi.library()
        for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
            path = Path(line.split(None, 5)[-1])
            if path.name.startswith("libibverbs.so") and path.exists():
                return path
    raise Unavailable("libibverbs was not found. Install it, with its headers.")


def _key(compiler: Sequence[str], library: Path) -> str:
    digest = hashlib.sha256(ascii((list(compiler), _FLAGS, os.uname().machine)).encode())
    for path in Path(compiler[0]).resolve(), library:
        status = path.stat()
        digest.update(ascii((str(path), status.st_size, status.st_mtime_ns)).encode())
    for source in sorted(SOURCES.glob("*.[ch]")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _compile(compiler: Sequence[str], library: Path, output: Path) -> None:
    """As one unit, which is quicker to build and lets calls between the files be inlined."""
    newer = _run([*compiler, "-fsyntax-only", "-xc", "-"], _ATOMIC_WRITE_PROBE).returncode == 0
    unit = "".join(f'#include "{source.name}"\n' for source in sorted(SOURCES.glob("*.c")))
    flags = [*_FLAGS, "-iquote", str(SOURCES), *["-DHAVE_ATOMIC_WRITE"] * newer]
    done = _run([*compiler, *flags, "-o", str(output), "-xc", "-", "-xnone", str(library)], unit)
    if done.returncode or not output.exists():
        first = _first_error(done)
        raise Unavailable(
            f"{compiler[0]} could not build the race engine ({first:.300}). Install the headers of "
            "libibverbs (libibverbs-dev or rdma-core-devel), or name their folder in CFLAGS."
        )


def _run(command: Sequence[str], source: str) -> subprocess.CompletedProcess[str]:
    # A layer that is preloaded to test the device has no business in the compiler.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    try:
        return subprocess.run(
            command,
            input=source,
            capture_output=True,
            errors="replace",
            timeout=_COMPILE_SECONDS,
            env=environment,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        why = getattr(error, "strerror", "it did not finish")
        raise Unavailable(f"{command[0]} could not be run ({why}). Name another in CC.") from None


def _publish(built: Path, cached: Path) -> None:
    """The file ends in its own digest, because loading one that was cut short would crash."""
    code = built.read_bytes()
    cached.parent.mkdir(parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=cached.parent, suffix=".partial")
    try:
        with open(descriptor, "wb") as file:
            file.write(code + hashlib.sha256(code).digest())
        os.replace(partial, cached)
    finally:
        Path(partial).unlink(missing_ok=True)


def _is_whole(content: bytes) -> bool:
    return hashlib.sha256(content[:-_DIGEST_BYTES]).digest() == content[-_DIGEST_BYTES:]
