"""The user's own code, as the options of `lab` name it."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from conformance.config.errors import UsageError
from conformance.config.options import parse_choice
from conformance.lab.architectures import AMD64, ARCHITECTURES
from conformance.lab.kernels import is_tree
from conformance.lab.rdma_core import check_tree
from conformance.outcome import SetupError

_ALIASES = {each.machine: each.name for each in ARCHITECTURES.values()}


@dataclass(frozen=True)
class Candidate:
    """What is to run in place of a guest's own."""

    patches: tuple[Path, ...] = ()
    modules: tuple[Path, ...] = ()
    debs: tuple[Path, ...] = ()
    kernel: tuple[Path, ...] = ()  # one tree, or the packages of one kernel
    debug_kernel: bool = False
    rdma_core: Path | None = None
    arch: str = AMD64.name

    @property
    def kernel_tree(self) -> Path | None:
        return next((path for path in self.kernel if path.is_dir()), None)

    def arguments(self) -> list[str]:
        named = {
            "--kernel": self.kernel,
            "--patch": self.patches,
            "--module": self.modules,
            "--deb": self.debs,
            "--rdma-core": [self.rdma_core] if self.rdma_core else [],
        }
        return [
            *(["--arch", self.arch] if self.arch != AMD64.name else []),
            *(["--debug-kernel"] if self.debug_kernel else []),
            *(
                word
                for name, paths in named.items()
                for each in paths
                for word in (name, str(each))
            ),
        ]


STOCK = Candidate()


def parse_candidate(arguments: argparse.Namespace) -> Candidate:
    """Only mistakes that no commit could mend are wrong usage, which ends a `git bisect run`."""
    arch = AMD64.name if arguments.arch is None else arguments.arch
    candidate = Candidate(
        patches=_files(arguments.patch, "--patch"),
        modules=_files(arguments.module, "--module"),
        debs=_files(arguments.deb, "--deb"),
        kernel=_kernel(arguments.kernel or ()),
        debug_kernel=arguments.debug_kernel,
        rdma_core=_rdma_core(arguments.rdma_core),
        arch=parse_choice(_ALIASES.get(arch.strip().lower(), arch), "--arch", ARCHITECTURES),
    )
    if candidate.kernel and candidate.debug_kernel:
        raise UsageError("--kernel and --debug-kernel both choose the kernel. Keep one.")
    if candidate.patches and candidate.kernel and not candidate.kernel_tree:
        raise UsageError(
            "--patch needs the kernel's source, which a package lacks. Give --kernel its tree, "
            "or build the modules yourself and give them with --module."
        )
    return candidate


def _path(text: str, option: str) -> Path:
    if not text:
        raise UsageError(f"{option} needs a path, and this one is empty.")
    return Path(os.path.expanduser(text)).absolute()


def _files(given: Sequence[str] | None, option: str) -> tuple[Path, ...]:
    paths = tuple(dict.fromkeys(_path(text, option) for text in given or ()))
    for path in paths:
        if not path.is_file() or not os.access(path, os.R_OK):
            raise UsageError(f"{option}: {path} is not a file that can be read.")
    return paths


def _kernel(given: Sequence[str]) -> tuple[Path, ...]:
    trees = [path for path in (_path(text, "--kernel") for text in given) if path.is_dir()]
    if not trees:
        return _files(given, "--kernel")
    if len(given) > 1:
        raise UsageError("--kernel takes one tree, or the packages of one kernel.")
    if not is_tree(trees[0]):
        raise UsageError(f"--kernel: {trees[0]} is not a tree of Linux. Name its top folder.")
    return (trees[0].resolve(),)


def _rdma_core(given: str | None) -> Path | None:
    if given is None:
        return None
    tree = _path(given, "--rdma-core")
    try:
        check_tree(tree)
    except SetupError as error:
        raise UsageError(f"--rdma-core: {error}") from None
    return tree
