"""Building the modules that patches touch, and no others."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from conformance.lab import kbuild, sysroot
from conformance.lab.cache import build_once, cache_folder, cache_key, forget_old, locked
from conformance.lab.host import say
from conformance.lab.image import Image
from conformance.lab.kconfig import DRIVER_OPTIONS
from conformance.lab.kernels import CORE_MODULES, DRIVER_MODULES, Kernel, source_of
from conformance.lab.patches import Patch
from conformance.lab.patching import CORE, DRIVERS, apply_patches, sources_in, write_sources
from conformance.lab.tools import parallel_make, run_tool, sha256
from conformance.outcome import SetupError

_INSIDE = Path("/work")
_FOLDERS = {DRIVER_MODULES[kind]: folder for kind, folder in DRIVERS.items()}
# These come first on the compiler's command line, so the patched headers hide the kernel's.
_KBUILD = """\
NOSTDINC_FLAGS += -I$(M)/include -I$(M)/include/uapi
subdir-ccflags-y += -g0 -fmacro-prefix-map=$(M)/=
"""
# Of the modules that a Makefile lists, only those that are asked for.
_SELECT = b"\nobj-m := $(filter $(LAB_MODULES),$(subst -,_,$(obj-m)))\n"


def build_patched(patches: Sequence[Patch], image: Image, kernel: Kernel) -> list[Path]:
    """The modules' files, in a folder that later builds leave alone."""
    clean = sources_in(source_of(kernel.tree) if kernel.tree else image.rdma_source)
    with tempfile.TemporaryDirectory(prefix="rdma-lab-patch-") as scratch:
        write_sources(clean, Path(scratch))
        apply_patches(patches, Path(scratch), f"the source of {kernel.release}")
        patched = sources_in(Path(scratch))
    changed = sorted(name for name in {*clean, *patched} if clean.get(name) != patched.get(name))
    if not changed:
        raise SetupError("the patches change nothing in rxe, siw or the RDMA core.")
    names = touched_modules(changed, patched[f"{CORE}/Makefile"].decode(), kernel.kinds)
    work = _home() / f"work-{cache_key(str(kernel.tree or image.folder))}"
    with locked(work.with_suffix(".lock"), lambda: say("waiting for another run's compiler")):
        say(f"building {', '.join(names)} for {kernel.release}")
        files = _compile(names, patched, work, image, kernel)
        forget_old(work)
        for name in changed:
            if name.endswith(".c") and name in patched and not _is_linked(name, files):
                raise SetupError(
                    f"{name} is not compiled in the configuration of {kernel.release}."
                )
        return _keep(files)


def touched_modules(
    changed: Collection[str], core_makefile: str, kinds: Sequence[str]
) -> list[str]:
    joined = core_makefile.replace("\\\n", " ")
    lists = re.findall(r"^(?!obj-)(\w+)-\S+\s*[:+]?=(.*)", joined, re.MULTILINE)
    owners = {f"{CORE}/{each[:-2]}.c": name for name, row in lists for each in row.split()}
    names: list[str] = []
    for path in changed:
        if path.startswith("include/"):
            names += [*CORE_MODULES, *(DRIVER_MODULES[kind] for kind in kinds)]
        elif path.startswith(CORE):
            names += [owners[path]] if path in owners else CORE_MODULES
        else:
            names += [name for name, folder in _FOLDERS.items() if path.startswith(folder)]
    return list(dict.fromkeys(names))


def _home() -> Path:
    return cache_folder() / "patched"


def _compile(
    names: Sequence[str], sources: Mapping[str, bytes], work: Path, image: Image, kernel: Kernel
) -> list[Path]:
    files = [work / _FOLDERS.get(name, CORE) / f"{name}.ko" for name in names]
    makefile = f"{CORE}/Makefile"
    write_sources({**sources, makefile: sources[makefile] + _SELECT}, work)
    folders = dict.fromkeys(str(file.parent.relative_to(work)) for file in files)
    (work / "Kbuild").write_text(_KBUILD + "".join(f"obj-m += {each}/\n" for each in folders))
    for file in files:
        file.unlink(missing_ok=True)
    if kernel.tree:
        if re.search(r"[\s:]", str(work)):
            raise SetupError(f"kbuild cannot work in {work}. Set XDG_CACHE_HOME to a plainer path.")
        make, place = kbuild.make_in(kernel.tree, image.guest.arch, kernel.config), work
    else:
        enter = sysroot.copy_of(image).entering(work, _INSIDE)
        make, place = [*enter, *parallel_make(), f"-C/lib/modules/{kernel.release}/build"], _INSIDE
    settings = [f"CONFIG_{option}=m" for option in DRIVER_OPTIONS.values()]
    settings += ["CONFIG_DEBUG_INFO_BTF_MODULES=", f"LAB_MODULES={'.o '.join(names)}.o"]
    try:
        command = [*make, f"M={place}", *settings, "modules"]
        run_tool(command, "the patched source does not build", work / "build.log")
    except SetupError as error:
        raise SetupError(
            re.sub(rf"{re.escape(str(place))}/(?=drivers/|include/)", "", str(error))
        ) from None
    for file in files:
        if not file.exists():
            raise SetupError(
                f"{file.stem} is no module in {kernel.release}, so it cannot be replaced. "
                "Make it one, or apply the patch to the tree."
            )
    return files


def _is_linked(source: str, modules: Sequence[Path]) -> bool:
    """kbuild lists each module's objects in its .mod file."""
    lists = (module.with_suffix(".mod") for module in modules)
    return any(f"{source[:-2]}.o" in each.read_text() for each in lists)


def _keep(files: Sequence[Path]) -> list[Path]:
    def fill(folder: Path) -> None:
        for file in files:
            shutil.copy(file, folder)

    entry = _home() / f"modules-{cache_key([sha256(file) for file in files])}"
    build_once(entry, fill, on_wait=lambda: None)
    forget_old(entry)
    return [entry / file.name for file in files]
