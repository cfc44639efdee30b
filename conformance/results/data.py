"""Making JSON data of whatever a case hands over."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

DEEPEST = 12


def plain(value: Any, depth: int = 0) -> Any:
    """An object of an unknown type is only named, because looking into it may crash."""
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, enum.Enum):
        return value.name or plain(value.value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, (str, Path)):
        return str(value)
    if isinstance(value, (bytes, bytearray, memoryview)):
        return value.hex()
    if depth < DEEPEST and isinstance(value, Mapping):
        return {str(plain(key, depth + 1)): plain(item, depth + 1) for key, item in value.items()}
    if depth < DEEPEST and isinstance(value, (Sequence, set, frozenset)):
        return [plain(item, depth + 1) for item in value]
    return f"<{type(value).__name__}>"


def flat(data: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Nested facts as dotted names and text."""
    rows = {}
    for key, value in data.items():
        if isinstance(value, dict) and value:
            rows.update(flat(value, f"{prefix}{key}."))
        elif isinstance(value, (list, tuple, dict)):
            rows[f"{prefix}{key}"] = ", ".join(map(_item, value)) or "none"
        else:
            rows[f"{prefix}{key}"] = "none" if value is None else str(value)
    return rows


def _item(value: object) -> str:
    return " ".join(map(str, value.values())) if isinstance(value, dict) else str(value)
