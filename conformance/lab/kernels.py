"""The kernel that a guest boots: Debian's, a tree's or a package's."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from conformance.lab import kbuild
from conformance.lab.cache import build_once, cache_folder, cache_key, forget_old
from conformance.lab.debs import dpkg_deb, read_deb
from conformance.lab.host import say
from conformance.lab.image import Image
from conformance.lab.initramfs import with_modules
from conformance.lab.kconfig import Config, check_config, kinds_in, read_config
from conformance.lab.modules import Module, name_of, read_module
from conformance.lab.tools import run_tool, sha256
from conformance.outcome import SetupError

BOOT_MODULES = ("crc32c_generic", "virtio_pci", "virtio_blk", "ext4", "9pnet_virtio", "9p")
DRIVER_MODULES = {"rxe": "rdma_rxe", "siw": "siw"}
CORE_MODULES = ("ib_core", "ib_uverbs", "ib_cm", "iw_cm", "rdma_cm", "rdma_ucm")

_LATER_MODULES = (
    *(*CORE_MODULES, *DRIVER_MODULES.values(), "ib_umad", "libcrc32c"),
    *("dummy", "veth", "tun", "virtio_net", "sch_netem", "ipv6", "unix", "af_packet"),
    # These are asked for by an alias.
    *("crc32_generic", "crc32_cryptoapi", "crc32c_cryptoapi", "crc32", "crc32c"),
)
_BUILT_IN = ("modules.builtin", "modules.builtin.modinfo")
_GUEST_FOLDER = "/opt/lab/kernel"


@dataclass(frozen=True)
class Kernel:
    """Like an image's, its folder has `vmlinux`, `initramfs`, `release`, `config` and `kinds`."""

    folder: Path
    tree: Path | None = None  # where modules can be built for it, if not against Debian's headers

    @property
    def release(self) -> str:
        return (self.folder / "release").read_text().strip()

    @property
    def config(self) -> Config:
        return read_config(self.folder / "config")

    @property
    def kinds(self) -> list[str]:
        return (self.folder / "kinds").read_text().split()

    @property
    def guest_files(self) -> dict[str, Path]:
        """Its modules, unless they are on the guest's disk."""
        return {f"{_GUEST_FOLDER}/{file.name}": file for file in self.folder.glob("modules/*")}


def is_tree(path: Path) -> bool:
    """A source tree, or the folder of a build with O=."""
    return (path / "Makefile").is_file() and any(
        (path / sign).exists() for sign in ("Kbuild", "source/Kbuild", ".config")
    )


def source_of(tree: Path) -> Path:
    return (tree / "source").resolve() if (tree / "source" / "Kbuild").exists() else tree


def bring_up_to_date(tree: Path, image: Image) -> None:
    """Run make, so that what boots is the tree's source and not an earlier build of it."""
    arch = image.guest.arch
    if not (tree / ".config").is_file():
        raise SetupError(f"{tree} has no .config. Configure it, or name the folder given to O=.")
    config = read_config(tree / ".config")
    check_config(config, arch, f"the configuration of {tree}")
    make = kbuild.make_in(tree, arch, config)
    _check_compiler(tree, make, config)
    say(f"running make in {tree}")
    log = cache_folder() / "kernel-build.log"
    run_tool([*make, "olddefconfig"], f"{tree} does not build", log)
    run_tool([*make, *kbuild.targets(arch, config)], f"{tree} does not build", log)


def _check_compiler(tree: Path, make: Sequence[str], config: Config) -> None:
    """With another compiler, make would rewrite the user's configuration and rebuild it all."""
    ask = ["--no-print-directory", "--eval=lab-cc: ; @$(CC) --version", "lab-cc"]
    ask.append("no-dot-config-targets=lab-cc")
    answer = subprocess.run([*make, *ask], capture_output=True, errors="replace")
    ours, theirs = answer.stdout.partition("\n")[0], config.get("CC_VERSION_TEXT")
    if theirs and not answer.returncode and ours.partition(" ")[2] != theirs.partition(" ")[2]:
        raise SetupError(
            f"{tree} was configured for {theirs}, and make would now use {ours}. Name the "
            "compiler in MAKEFLAGS, as in MAKEFLAGS=CC=gcc-14, or give the package that "
            "`make bindeb-pkg` builds."
        )


def from_tree(tree: Path, image: Image, needs: Sequence[str]) -> Kernel:
    """A copy of what was built there, which later builds leave alone.

    It has the modules that the lab uses, and those that others' modules have as `needs`.
    """
    order = tree / "modules.order"
    built = order.read_text().split() if "MODULES" in read_config(tree / ".config") else []
    kernel = _assemble(
        image,
        str(tree),
        release=(tree / "include/config/kernel.release").read_text().strip(),
        vmlinux=tree / image.guest.arch.kernel_image,
        config=tree / ".config",
        modules=[(tree / name).with_suffix(".ko") for name in built],
        lists=tree,
        needs=needs,
    )
    return replace(kernel, tree=tree)


def from_debs(files: Sequence[Path], image: Image, needs: Sequence[str]) -> Kernel:
    """Some distributions have the kernel in one package and its modules in another."""
    whose = " with ".join(map(str, files))
    with tempfile.TemporaryDirectory(prefix="rdma-lab-kernel-") as scratch:
        root = Path(scratch)
        for file in files:
            dpkg_deb(read_deb(file, image.guest.arch).file, "--extract", into=root)

        def only(what: str, *patterns: str) -> Path:
            paths = [path for each in patterns for path in root.glob(each) if not path.is_symlink()]
            if len(paths) != 1:
                raise SetupError(
                    f"{whose} has {'more than one' if paths else 'no'} {what}. Give --kernel for "
                    "each package of one kernel: its image, its modules and its configuration."
                )
            return paths[0]

        vmlinux = only("kernel image", "boot/vmlinuz-*", "usr/lib/modules/*/vmlinuz*")
        config = only("configuration", "boot/config-*", "usr/lib/modules/*/config")
        modules = only("folder of modules", "lib/modules/*", "usr/lib/modules/*")
        return _assemble(
            image,
            whose,
            modules.name,
            vmlinux,
            config,
            modules.rglob("*.ko*"),
            lists=modules,
            needs=needs,
        )


def _assemble(
    image: Image,
    whose: str,
    release: str,
    vmlinux: Path,
    config: Path,
    modules: Iterable[Path],
    lists: Path,
    needs: Sequence[str],
) -> Kernel:
    options = read_config(config)
    check_config(options, image.guest.arch, whose)
    files = {name_of(file): file for file in modules}
    early = _with_needs(BOOT_MODULES, files)
    every = _with_needs((*BOOT_MODULES, *_LATER_MODULES, *needs), files)
    if options.get("INFINIBAND") == "m" and "ib_core" not in every:
        raise SetupError(f"{whose} lacks its RDMA modules. Give their package with --kernel too.")

    def fill(folder: Path) -> None:
        shutil.copyfile(vmlinux, folder / "vmlinux")
        shutil.copyfile(config, folder / "config")
        (folder / "release").write_text(release)
        (folder / "kinds").write_text(" ".join(kinds_in(options)))
        stock = (image.folder / "initramfs").read_bytes()
        (folder / "initramfs").write_bytes(with_modules(stock, list(early.values())))
        (folder / "modules").mkdir()
        (folder / "modules" / "modules.order").touch()
        for name, module in every.items():
            (folder / "modules" / f"{name}.ko").write_bytes(module.content)
        for file in filter(os.path.exists, (lists / name for name in _BUILT_IN)):
            shutil.copy(file, folder / "modules")

    hashes = [sha256(file) for file in (vmlinux, config, *(files[name] for name in every))]
    entry = (
        cache_folder() / "kernels" / f"kernel-{cache_key(image.folder.name, hashes, list(early))}"
    )
    build_once(entry, fill, on_wait=lambda: None)
    forget_old(entry)
    return Kernel(entry)


def _with_needs(names: Iterable[str], files: Mapping[str, Path]) -> dict[str, Module]:
    """Those of them that are modules, and all that they need, in loading order."""
    found: dict[str, Module] = {}

    def add(name: str) -> None:
        if name in files and name not in found:
            module = read_module(files[name])
            for need in module.needs:
                add(need)
            found[name] = module

    for name in names:
        add(name)
    return found
