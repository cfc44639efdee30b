"""One JSON file for each finished task, so that a run can resume."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from conformance.lab.cache import cache_key
from conformance.results.folder import write_atomically

_ROOT = Path(__file__).parents[2]


def folder_for(name: str, more: Sequence[Path] = (), *settings: object) -> Path:
    """Under reports/, with a hash of the suite's source and of that in `more`."""
    folders = (_ROOT / "conformance", _ROOT / "providers", *more)
    files = sorted(path for folder in folders for path in folder.rglob("*.*"))
    texts = [path.read_text() for path in files if path.suffix in (".py", ".c", ".h", ".toml")]
    return _ROOT / "reports" / f"{name}-{cache_key(texts, *settings)}"


class Records:
    def __init__(self, out: Path, job: str) -> None:
        self.folder = out / job

    def get(self, task: str) -> dict | None:
        path = self._path(task)
        return json.loads(path.read_text()) if path.exists() else None

    def put(self, task: str, record: dict) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._path(task), json.dumps(record, indent=1).encode())

    def missing(self, tasks: list[str]) -> list[str]:
        return [task for task in tasks if not self._path(task).exists()]

    def _path(self, task: str) -> Path:
        return self.folder / f"{task}.json"
