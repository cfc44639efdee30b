"""Version ranges, for kernels, rdma-core and firmware as distributions and vendors spell them."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass

Version = tuple[int, ...]

# The facts that are versions, and how many of their numbers name a branch.
BRANCH_NUMBERS = {"kernel": 2, "rdma_core": 1, "firmware": 2}
COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
}
_NUMBERS = r"v?([0-9]{1,18}(?:\.[0-9]{1,18})*)"


def parse_version(text: str) -> Version | None:
    """The leading numbers, without a package's epoch or a distribution's suffix."""
    match = re.match(rf"(?:[0-9]+:)?{_NUMBERS}", text.strip().lower())
    return tuple(map(int, match[1].split("."))) if match else None


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def parse_release(text: str) -> Version | None:
    """A version that is nothing but its numbers."""
    return parse_version(text) if re.fullmatch(_NUMBERS, text.strip().lower()) else None


def lacks_fix(version: Version, fixes: Sequence[Version], branch_numbers: int) -> bool:
    """A fix is in its release, the rest of that branch, and everything after the newest fix."""
    version += (0,) * max(map(len, fixes))
    return version < max(fixes) and not any(
        version[:branch_numbers] == (fix + (0,) * branch_numbers)[:branch_numbers]
        and version >= fix
        for fix in fixes
    )


def upstream_kernel(release: str, build: str) -> str:
    """Debian 12 and earlier call every kernel X.Y.0, and give the real release in `uname -v`."""
    packaged = re.search(r" Debian ([0-9]+\.[0-9]+)(\.[0-9]+)-", build)
    if packaged and release.startswith(f"{packaged[1]}.0-"):
        return packaged[1] + packaged[2]
    return release


@dataclass(frozen=True)
class VersionRange:
    bounds: tuple[tuple[str, Version], ...]

    @classmethod
    def parse(cls, text: str) -> VersionRange:
        bounds = []
        for part in re.split(r",|(?<=[0-9])\s+(?=[<>=!])", text.lower()):
            match = re.fullmatch(rf"({'|'.join(COMPARISONS)})?\s*{_NUMBERS}", part.strip())
            if not match:
                raise ValueError(f"{part.strip()!r} is not a comparison with a version's numbers")
            bounds.append((match[1] or "==", tuple(map(int, match[2].split(".")))))
        if len(bounds) > 1 and any(sign in ("=", "==") for sign, _ in bounds):
            raise ValueError("every part must hold at once, so an exact version stands alone")
        return cls(tuple(bounds))

    def holds(self, text: str) -> bool:
        """Each bound looks at as many numbers as it has, so 6.12.57 is within <=6.12."""
        version = parse_version(text)
        return version is not None and all(
            COMPARISONS[sign]((version + (0,) * len(bound))[: len(bound)], bound)
            for sign, bound in self.bounds
        )

    def __str__(self) -> str:
        return ", ".join(sign + dotted(bound) for sign, bound in self.bounds)
