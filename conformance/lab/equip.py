"""Building a candidate, and giving a job all that makes a guest run it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from conformance.lab import kernels
from conformance.lab.architectures import AMD64
from conformance.lab.candidate import Candidate
from conformance.lab.debs import read_deb
from conformance.lab.debug_kernel import debug_tree
from conformance.lab.guests import GUESTS
from conformance.lab.image import Image, ensure_image
from conformance.lab.job import Job
from conformance.lab.kernels import BOOT_MODULES, DRIVER_MODULES, Kernel
from conformance.lab.modules import read_module
from conformance.lab.patched_modules import build_patched
from conformance.lab.patches import Patch, read_patches
from conformance.lab.rdma_core import build_tree
from conformance.lab.tools import commit_of, sha256
from conformance.outcome import SetupError
from conformance.setting import SLOWDOWN_VARIABLE, TESTED_VARIABLE

_DEBUG_SLOWDOWN, _FOREIGN_SLOWDOWN = 3, 2
_SLOW_OPTIONS = ("KASAN", "KCSAN", "KMSAN", "PROVE_LOCKING")


def equip(job: Job, candidate: Candidate) -> Job:
    """What cannot be built or would not run is a SetupError, and never left out."""
    patches = [patch for file in candidate.patches for patch in read_patches(file)]
    image = ensure_image(GUESTS[job.guest].on(candidate.arch))
    kernel = _kernel(candidate, image)
    debs = _debs(candidate, image, kernel)
    built = build_patched(patches, image, kernel) if patches else []
    modules = _modules([*built, *candidate.modules], image, kernel)
    libraries = None
    if candidate.rdma_core:
        libraries = build_tree(candidate.rdma_core, list(DRIVER_MODULES), image.guest)
    files = {
        **kernel.guest_files,
        **{f"/opt/lab/modules/{name}.ko": file for name, file in modules.items()},
        **{f"/opt/lab/debs/{package}.deb": file for package, file in debs.items()},
        **(libraries.guest_files if libraries else {}),
    }
    slowdown = _slowdown(image, kernel)
    loading = libraries.guest_environment if libraries else {}
    told = {TESTED_VARIABLE: json.dumps(_facts(candidate, patches)), SLOWDOWN_VARIABLE: slowdown}
    kinds = [
        kind for kind, name in DRIVER_MODULES.items() if kind in kernel.kinds or name in modules
    ]
    return replace(
        job,
        arch=candidate.arch,
        kernel=kernel.folder,
        kinds=kinds,
        is_stock=not files,
        slowdown=slowdown,
        files={**job.files, **files},
        environment={**job.environment, **loading, **{k: str(v) for k, v in told.items()}},
        peer_environment=loading,
    )


def _kernel(candidate: Candidate, image: Image) -> Kernel:
    needs = [name for file in candidate.modules for name in read_module(file).needs]
    if candidate.debug_kernel:
        return kernels.from_tree(debug_tree(image), image, needs)
    if tree := candidate.kernel_tree:
        kernels.bring_up_to_date(tree, image)
        return kernels.from_tree(tree, image, needs)
    if candidate.kernel:
        return kernels.from_debs(candidate.kernel, image, needs)
    return Kernel(image.folder)


def _modules(files: Sequence[Path], image: Image, kernel: Kernel) -> dict[str, Path]:
    by_name: dict[str, Path] = {}
    for file in files:
        module, arch = read_module(file), image.guest.arch.name
        if (module.release, module.arch) != (kernel.release, arch):
            raise SetupError(
                f"{file} was built for {module.release} on {module.arch}, and the guest runs "
                f"{kernel.release} on {arch}. Give its kernel with --kernel, or use --patch."
            )
        if module.name in by_name:
            raise SetupError(f"{by_name[module.name]} and {file} are both {module.name}. Keep one.")
        if module.name in BOOT_MODULES:
            raise SetupError(f"the guest boots on {module.name}. Test {file} with --kernel.")
        by_name[module.name] = file
    return by_name


def _debs(candidate: Candidate, image: Image, kernel: Kernel) -> dict[str, Path]:
    by_name: dict[str, Path] = {}
    for file in candidate.debs:
        deb = read_deb(file, image.guest.arch)
        if deb.has_kernel:
            raise SetupError(f"{file} is a kernel, which --deb would not boot. Use --kernel.")
        if others := deb.module_releases - {kernel.release}:
            raise SetupError(f"{file} has modules for {min(others)}, not for {kernel.release}.")
        if deb.source == "rdma-core" and candidate.rdma_core:
            raise SetupError(f"--rdma-core would hide {file}. Test them in two runs.")
        if deb.package in by_name:
            raise SetupError(f"{by_name[deb.package]} and {file} are both {deb.package}. Keep one.")
        by_name[deb.package] = file
    return by_name


def _slowdown(image: Image, kernel: Kernel) -> int:
    arch, config = image.guest.arch, kernel.config
    debug = _DEBUG_SLOWDOWN if any(option in config for option in _SLOW_OPTIONS) else 1
    return debug * (1 if arch == AMD64 or arch.is_native else _FOREIGN_SLOWDOWN)


def _facts(candidate: Candidate, patches: Sequence[Patch]) -> Mapping[str, object]:
    def named(file: Path, subject: str = "") -> dict[str, str]:
        about = {"subject": subject} if subject else {}
        return {"name": file.name, **about, "sha256": sha256(file)}

    tree = candidate.kernel_tree
    facts = {
        "patches": [named(patch.file, patch.subject) for patch in patches],
        "given_modules": [named(file) for file in candidate.modules],
        "debs": [named(file) for file in (*(() if tree else candidate.kernel), *candidate.debs)],
        "kernel_tree": tree and {"path": str(tree), **commit_of(kernels.source_of(tree))},
        "kernel_variant": "debug" if candidate.debug_kernel else None,
    }
    return {name: value for name, value in facts.items() if value}
