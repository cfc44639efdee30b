"""Choosing which combinations of a case's dimensions to run.

Case ids are made from these rows and must not change between releases, so the choice is
deterministic and independent of the run's seed, and starts from the rows that have been released.
"""

from __future__ import annotations

import functools
import itertools
import zlib
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from conformance.calls.data import MOST, OPS_OF, Op

Row = dict[str, Any]

_EXHAUSTIVE_UP_TO = 24
_MAIN_PATHS = ("qp", "op", "api")
_EVERY_DEVICE_HAS: dict[str, tuple[object, ...]] = {
    "qp": ("rc",),
    "op": (Op.SEND, Op.WRITE, Op.READ),
    "api": ("post",),
    "cq": ("classic", "batch"),
}


def text_of(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "most" if value == MOST else str(value).lower()


def row_id(row: Row) -> str:
    return ",".join(f"{name}={text_of(value)}" for name, value in row.items())


def exists(row: Row) -> bool:
    """Whether verbs has such a combination at all."""
    qp, op = row.get("qp", "rc"), row.get("op")
    return (op is None or op in OPS_OF[qp]) and (qp, row.get("rq")) != ("uc", "srq")


def is_portable(row: Row) -> bool:
    return all(row[name] in values for name, values in _EVERY_DEVICE_HAS.items() if name in row)


@functools.cache
def _released() -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for line in Path(__file__).with_name("released.txt").read_text(encoding="utf-8").split():
        function, _, row = line.rpartition("/")
        found.setdefault(function, set()).add(row)
    return found


def released_rows(rule_id: str, function: str) -> Collection[str]:
    return _released().get(f"{rule_id}/{function.removeprefix('test_')}", ())


def standard_rows(
    dimensions: Mapping[str, Sequence[object]],
    where: Callable[[Row], object],
    kept: Collection[str] = (),
) -> list[Row]:
    """All combinations if they are few; else every pair of values, and every main path.

    Pairs are covered a second time by rows that any device can run, so that a device which lacks
    a feature loses only that feature's coverage. Those with the ids in `kept` stay.
    """
    everything = (
        dict(zip(dimensions, values)) for values in itertools.product(*dimensions.values())
    )
    rows = [row for row in everything if exists(row) and where(row)]
    if len(rows) <= _EXHAUSTIVE_UP_TO:
        return rows

    def features(row: Row) -> Iterable[Hashable]:
        pairs = list(itertools.combinations(row.items(), 2))
        main = tuple(row.get(name) for name in _MAIN_PATHS)
        return [main, *pairs, *(("portable", pair) for pair in pairs if is_portable(row))]

    return _cover(rows, features, kept)


def quick_rows(rows: list[Row]) -> list[Row]:
    """Every value of every dimension at least once, and again among the portable rows."""

    def features(row: Row) -> Iterable[Hashable]:
        return ["any", *row.items(), *(("portable", i) for i in row.items() if is_portable(row))]

    return _cover(rows, features)


def _cover(
    rows: list[Row], features: Callable[[Row], Iterable[Hashable]], kept: Collection[str] = ()
) -> list[Row]:
    """Takes rows that add many uncovered features first, then those that add fewer."""
    bits: dict[Hashable, int] = {}
    masks = [
        sum(1 << bits.setdefault(feature, len(bits)) for feature in set_of)
        for set_of in (dict.fromkeys(features(row)) for row in rows)
    ]
    ids = [row_id(row) for row in rows]
    order = sorted(range(len(rows)), key=lambda index: zlib.crc32(ids[index].encode()))
    uncovered, chosen = (1 << len(bits)) - 1, {index for index in order if ids[index] in kept}
    for index in chosen:
        uncovered &= ~masks[index]
    for least in range(max(bin(mask).count("1") for mask in masks), 0, -1):
        for index in order:
            if masks[index] & uncovered and bin(masks[index] & uncovered).count("1") >= least:
                uncovered &= ~masks[index]
                chosen.add(index)
    return [rows[index] for index in sorted(chosen)]
