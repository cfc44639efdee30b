"""The providers, built from Debian's source with gcc's counters."""

from __future__ import annotations

import hashlib
import os
import shutil
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from conformance.lab.cache import build_once, cache_folder, cache_key
from conformance.lab.guests import DEFAULT_GUEST, GUESTS
from conformance.lab.host import say
from conformance.lab.image import ensure_image
from conformance.lab.rdma_core import Build, build_tree
from conformance.outcome import SetupError
from tests.replayed.source import clean_tree
from tests.seeded.build import MODULES, _root_of, _run_inside

from .gcov import FLAGS

HERE = Path(__file__).parent
PROVIDERS = ("mlx4", "mlx5", "rxe", "siw")
SUPPORT, LAYOUT = HERE / "shared_counters.c", HERE / "shared_counters.ld"
LIBRARY_FLAGS = ("-O0", "-fdata-sections", *FLAGS)
# Linux needs the optimiser. gcc counts after its early passes, which would merge lines away.
_MODULE_FLAGS = ("-g0", "-fdisable-tree-early_optimizations", *FLAGS)
# Flow steering and the VFIO driver, which no verb reaches.
_LEFT_OUT = ("dr_", "mlx5_vfio")
_CMAKE = """
get_directory_property(targets BUILDSYSTEM_TARGETS)
list(FILTER targets INCLUDE REGEX "^{name}(-rdmav[0-9]+)?$")
set_source_files_properties({sources} PROPERTIES COMPILE_FLAGS "{flags} -dumpdir {notes}/")
target_sources(${{targets}} PRIVATE shared_counters.c)
target_compile_definitions(${{targets}} PRIVATE COUNTERS_NAME="lib{name}")
target_link_options(${{targets}} PRIVATE -Wl,-T,${{CMAKE_CURRENT_SOURCE_DIR}}/shared_counters.ld)
"""


@dataclass(frozen=True)
class Part:
    """A library or a kernel module."""

    name: str
    binary: Path
    folder: Path  # with its source and its .gcno files
    gcov: tuple[str, ...] = ("gcov",)

    def claim(self, run: Path) -> None:
        """Note this build in a run's folder. Another's counters would name the wrong lines."""
        note, digest = run / f"{self.name}.sha256", hashlib.sha256(self.binary.read_bytes())
        if not note.exists():
            note.write_text(digest.hexdigest())
        if note.read_text() != digest.hexdigest():
            raise SetupError(f"{run} was counted by another build of {self.name}. Delete it.")


def parts(provider: str) -> list[Part]:
    built = libraries().folder
    (binary,) = {link.resolve() for link in built.glob(f"lib{provider}-rdmav*.so")}
    library = Part(f"lib{provider}", binary, built.parent / provider)
    return [library, module(provider)] if provider in MODULES else [library]


@cache
def libraries() -> Build:
    key = cache_key(_CMAKE, LIBRARY_FLAGS, _LEFT_OUT, SUPPORT.read_text(), LAYOUT.read_text())
    entry = cache_folder() / "coverage" / f"libraries-{key}"
    build_once(entry, _build_libraries, _waiting)
    return Build(entry / "lib", PROVIDERS)


def _build_libraries(entry: Path) -> None:
    tree = Path(shutil.copytree(clean_tree(), entry / "tree"))
    for name in PROVIDERS:
        folder = tree / "providers" / name
        _copy(folder, entry / name, "*.[ch]")
        sources = [file.name for file in folder.glob("*.c") if not file.name.startswith(_LEFT_OUT)]
        words = {"sources": " ".join(sources), "flags": " ".join(LIBRARY_FLAGS)}
        with (folder / "CMakeLists.txt").open("a") as recipe:
            recipe.write(_CMAKE.format(name=name, notes=entry / name, **words))
        _copy(HERE, folder, "shared_counters.*")
    shutil.copytree(build_tree(tree, PROVIDERS).folder, entry / "lib", symlinks=True)
    shutil.rmtree(tree)


@cache
def module(provider: str) -> Part:
    name = MODULES[provider]
    entry = cache_folder() / "coverage" / f"{name}-{cache_key(_image().name, _MODULE_FLAGS)}"
    build_once(entry, partial(_build_module, provider), _waiting)
    return Part(name, entry / f"{name}.ko", entry, guest_program("gcov"))


def _build_module(provider: str, entry: Path) -> None:
    say(f"compiling {provider} with counters")
    with _root_of(_image()) as root:
        work = root / "counted" / provider
        shutil.rmtree(work, ignore_errors=True)
        _copy(root / "usr/src/sw" / provider, work, "*.[ch]", "Makefile")
        settings = f"CONFIG_RDMA_{provider.upper()}=m CONFIG_DEBUG_INFO_BTF_MODULES="
        # The tables of gcc name a function of libgcov, which nothing calls.
        (work / "no_libgcov.c").write_text(
            "void __gcov_merge_add(void);\nvoid __gcov_merge_add(void) {}\n"
        )
        with (work / "Makefile").open("a") as recipe:
            recipe.write(f"\n{MODULES[provider]}-y += no_libgcov.o\n")
            recipe.write(f"ccflags-y += {' '.join(_MODULE_FLAGS)}\n")
        make = f"make -s -C /lib/modules/*/build -j{os.cpu_count()}"
        _run_inside(root, f"{make} M=/counted/{provider} {settings} modules")
        _copy(work, entry, f"{provider}*.[ch]", "iwarp.h", f"{provider}*.gcno", "*.ko")


@cache
def guest_root() -> Path:
    with _root_of(_image()) as root:
        return root


def guest_program(name: str, *first: Path) -> tuple[str, ...]:
    """What starts a program of the guest on this host, with libraries from `first` if they can."""
    usual = guest_root() / "usr/lib/x86_64-linux-gnu"
    search = ":".join(map(str, (*first, usual)))
    program = guest_root() / "usr/bin" / name
    return (str(usual / "ld-linux-x86-64.so.2"), "--library-path", search, str(program))


def _image() -> Path:
    return ensure_image(GUESTS[DEFAULT_GUEST]).folder


def _copy(source: Path, target: Path, *patterns: str) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for file in (file for pattern in patterns for file in source.glob(pattern)):
        shutil.copy(file, target)


def _waiting() -> None:
    say("waiting for another run's compiler")
