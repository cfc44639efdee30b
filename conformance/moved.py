"""Keeps the import paths of earlier releases working, for cases that were written against them."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "conformance.verbs.expecting": "conformance.harness.checks",
    **{f"conformance.verbs.{name}": f"conformance.calls.{name}" for name in ("data", "patterns")},
    **{
        f"conformance.verbs.{name}": f"conformance.harness.{name}"
        for name in ("endpoint", "holds", "pair", "probes", "rig")
    },
}


class Importer:
    """Gives the very module that took the place of an old one."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
