"""Building a source tree of rdma-core, to be tested in place of the distribution's libraries."""

from __future__ import annotations

import filecmp
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from conformance.lab import pyverbs_build, sysroot
from conformance.lab.cache import build_once, cache_folder, cache_key, forget_unused, locked
from conformance.lab.guests import Guest
from conformance.lab.host import child, say
from conformance.lab.tools import commit_of, sha256
from conformance.outcome import SetupError
from conformance.setting import TREE_FACTS, TREE_VARIABLE

_GUEST_FOLDER = Path("/opt/rdma-core")
_SECONDS_TO_KEEP_UNUSED = 7 * 24 * 3600
_LINES_OF_MESSAGE = 40
_TOOLS = {"cmake": "cmake", "ninja": "ninja-build", "pkg-config": "pkg-config", "cc": "gcc"}
_HEADERS = {"libnl-3.0": "libnl-3-dev", "libnl-route-3.0": "libnl-route-3-dev"}
_GUEST_TOOLS = (*_TOOLS.values(), "libc6-dev", *_HEADERS.values(), *pyverbs_build.PACKAGES)
_OPTIONS = (
    *("-GNinja", "-DCMAKE_BUILD_TYPE=Release", "-DNO_MAN_PAGES=1"),
    # The libraries are moved, so no path of the build may stay in them.
    *("-DCMAKE_SKIP_RPATH=ON", "-DVERBS_PROVIDER_DIR="),
)
_LOAD = """
import ctypes, sys
try:
    import pyverbs.cmid, pyverbs.device, pyverbs.qp
except ModuleNotFoundError:
    pass  # a host that only boots guests needs none
for name in sys.argv[1:]:
    ctypes.CDLL(name)
print(open("/proc/self/maps").read())
"""


@dataclass(frozen=True)
class Build:
    """A tree's libraries, in a folder that later builds leave alone."""

    folder: Path
    providers: tuple[str, ...]

    @property
    def facts(self) -> dict[str, str]:
        """The tree's `path` and `version`, and its `commit` if git knows it."""
        return dict(json.loads((self.folder / TREE_FACTS).read_text()))

    @property
    def environment(self) -> dict[str, str]:
        """What makes a process on this host load these libraries."""
        paths = filter(None, (str(self.folder), os.environ.get("LD_LIBRARY_PATH")))
        return {**self._variables(self.folder), "LD_LIBRARY_PATH": ":".join(paths)}

    @property
    def guest_environment(self) -> dict[str, str]:
        """The same for a guest that has the `guest_files`."""
        own = {"PYTHONPATH": str(_GUEST_FOLDER)} if (self.folder / "pyverbs").is_dir() else {}
        return {**self._variables(_GUEST_FOLDER), **own}

    @property
    def guest_files(self) -> dict[str, Path]:
        found = (file for file in self.folder.rglob("*") if file.is_file())
        files = {str(_GUEST_FOLDER / file.relative_to(self.folder)): file for file in found}
        return {**files, str(_no_drivers()): Path(os.devnull)}

    def _variables(self, folder: Path) -> dict[str, str]:
        drivers = ":".join(f"{folder}/lib{provider}" for provider in self.providers)
        return {
            TREE_VARIABLE: str(folder),
            "LD_LIBRARY_PATH": str(folder),
            "RDMAV_DRIVERS": drivers,
        }


def check_tree(tree: Path) -> None:
    if not (tree / "CMakeLists.txt").is_file() or not (tree / "libibverbs").is_dir():
        raise SetupError(
            f"{tree} is not a source tree of rdma-core. Name the folder that holds its "
            "CMakeLists.txt and libibverbs."
        )


def build_tree(tree: Path, providers: Sequence[str], guest: Guest | None = None) -> Build:
    """Build libibverbs, librdmacm and these providers, recompiling only what has changed.

    For a guest, the tools are those of its release, and the tree's pyverbs is built too.
    """
    tree = tree.resolve()
    check_tree(tree)
    if not guest:
        _require_tools()
    if re.search(r"[:;]", str(_home())):
        raise SetupError(f"libraries cannot be loaded from {_home()}. Set XDG_CACHE_HOME.")
    tools = sysroot.with_packages(guest, _GUEST_TOOLS) if guest else None
    work = _home() / f"tree-{cache_key(str(tree), *([tools.root.name] if tools else []))}"
    run = partial(_run, tree, work, *(tools.entering(work, work) if tools else ()))
    with locked(work.with_suffix(".lock"), lambda: say(f"waiting for another build of {tree}")):
        _mirror(tree, work / "source")
        options = pyverbs_build.options(work) if guest else ["-DNO_PYVERBS=1"]
        files = {file.name: file for file in _compile(tree, work, providers, options, run)}
        if guest:
            files.update(pyverbs_build.compile_pyverbs(tree, work, run))
        build = Build(_keep(files, _describe(tree, work)), tuple(dict.fromkeys(providers)))
        os.utime(work)
    forget_unused(_home().glob(f"*-{'[0-9a-f]' * 12}"), _SECONDS_TO_KEEP_UNUSED)
    if not guest:
        _check_loading(tree, build)
    return build


def _home() -> Path:
    return cache_folder() / "rdma-core"


def _no_drivers() -> Path:
    """All that the built libibverbs finds in its folder of drivers: an empty file.

    So it never loads a provider of the distribution, and RDMAV_DRIVERS alone decides.
    """
    return _home() / "etc" / "libibverbs.d" / "none.driver"


def _require_tools() -> None:
    missing = [package for tool, package in _TOOLS.items() if not shutil.which(tool)]
    if "pkg-config" not in missing:
        for name, package in _HEADERS.items():
            if subprocess.run(["pkg-config", "--exists", name]).returncode:
                missing.append(package)
    if missing:
        raise SetupError(f"rdma-core cannot be built here. Install {', '.join(missing)}.")


def _mirror(source: Path, copy: Path) -> None:
    """Bring the copy up to date by content. Times mislead after a tree was unpacked anew."""
    copy.mkdir(parents=True, exist_ok=True)
    wanted = {entry.name: entry for entry in source.iterdir() if _is_source(entry)}
    for old in copy.iterdir():
        if old.name not in wanted or old.is_dir() != wanted[old.name].is_dir():
            shutil.rmtree(old) if old.is_dir() else old.unlink()
    filecmp.clear_cache()
    for name, entry in wanted.items():
        if entry.is_dir():
            _mirror(entry, copy / name)
        elif not (copy / name).exists() or not filecmp.cmp(entry, copy / name, shallow=False):
            (copy / name).unlink(missing_ok=True)
            shutil.copy(entry, copy / name)


def _is_source(entry: Path) -> bool:
    if entry.name.startswith(".") or not entry.is_dir():
        return entry.is_file()
    leads_back = entry.resolve() in (entry.parent.resolve(), *entry.parent.resolve().parents)
    is_output = (entry / "CMakeCache.txt").exists() or entry.resolve() == _home().resolve()
    return not (leads_back or is_output)


def _compile(
    tree: Path,
    work: Path,
    providers: Sequence[str],
    options: Sequence[str],
    run: Callable[..., str],
) -> list[Path]:
    """The built libraries, and the links by which they are loaded."""
    folder = work / "build"
    _no_drivers().parent.mkdir(parents=True, exist_ok=True)
    _no_drivers().touch()
    if not (folder / "build.ninja").exists():
        say(f"building {tree}; later runs compile only what has changed")
        drivers = f"-DCMAKE_INSTALL_SYSCONFDIR={_no_drivers().parents[1]}"
        run("cmake", *_OPTIONS, *options, drivers, "-S", str(work / "source"), "-B", str(folder))
    ninja = ("ninja", "-C", str(folder))
    run(*ninja, "build.ninja")
    known = run(*ninja, "-t", "targets", "all")
    libraries = ["ibverbs", "rdmacm", *providers]
    targets = []
    for name in libraries:
        target = re.search(rf"^({re.escape(name)}(-rdmav\d+)?): phony", known, re.MULTILINE)
        if not target:
            raise SetupError(f"{tree} does not build lib{name}. Choose a tree that has it.")
        targets.append(target[1])
    run(*ninja, *targets)
    links = [link for name in libraries for link in folder.glob(f"lib/lib{name}[-.]*")]
    # A file of a version that the tree had earlier is left behind, with no link to it.
    links = [link for link in links if re.search(r"\.so(\.\d+)?$", link.name) and link.exists()]
    return sorted({*links, *(link.resolve() for link in links)})


def _run(tree: Path, work: Path, *command: str) -> str:
    with child(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        output = process.communicate()[0].decode(errors="replace")
    if process.returncode:
        log = work / "build.log"
        log.write_text(output, encoding="utf-8")
        message = _complaint(output).replace(str(work / "source"), str(tree))
        raise SetupError(f"{tree} does not build:\n{message}\nThe log is {log}")
    return output


def _complaint(output: str) -> str:
    """What the compiler or CMake said, without the progress and the command lines."""
    first = re.search(r"^(FAILED: .*\n.*\n|(?=CMake Error))", output, re.MULTILINE)
    lines = output[first.end() if first else 0 :].splitlines()
    said = [line for line in lines if not re.match(r"\[\d+/\d+\] |ninja: build stopped", line)]
    return "\n".join(said[:_LINES_OF_MESSAGE])


def _describe(tree: Path, work: Path) -> dict[str, str]:
    recipe = (work / "source" / "CMakeLists.txt").read_text(encoding="utf-8", errors="replace")
    version = re.search(r'set\(PACKAGE_VERSION "(.*?)"', recipe)
    return {"path": str(tree), "version": version[1] if version else "unknown", **commit_of(tree)}


def _keep(files: Mapping[str, Path], facts: dict[str, str]) -> Path:
    """Copy the libraries, so that the next build does not change them under a run."""

    def fill(folder: Path) -> None:
        for name, file in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copy(file, folder / name, follow_symlinks=False)
        (folder / TREE_FACTS).write_text(json.dumps(facts))

    contents = {name: sha256(file) for name, file in files.items()}
    folder = _home() / f"libraries-{cache_key(contents, facts)}"
    build_once(folder, fill, on_wait=lambda: None)
    os.utime(folder)
    return folder


def _check_loading(tree: Path, build: Build) -> None:
    """Fail now if pyverbs cannot use the libraries. Each run checks again what it has loaded."""
    names = ["libibverbs.so.1", "librdmacm.so.1", *map(str, build.folder.glob("*-rdmav*.so"))]
    done = subprocess.run(
        [sys.executable, "-c", _LOAD, *names],
        cwd="/",  # in a tree of rdma-core, its unbuilt pyverbs would hide the real one
        env={**os.environ, **build.environment},
        capture_output=True,
        errors="replace",
    )
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1]
        raise SetupError(
            f"the libraries of {tree} do not load ({cause}). The tree must be at least as new "
            "as this host's pyverbs."
        )
    for path in re.findall(r" (/.*/lib(?:ibverbs|rdmacm)\.so.*)", done.stdout):
        if Path(path).parent != build.folder.resolve():
            raise SetupError(f"{path} is loaded in place of {tree}'s. Take it out of LD_PRELOAD.")
