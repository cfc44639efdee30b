"""What a rule is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from conformance.extensions import Extension

Level = Literal["must", "observe", "must-if-claimed"]
Basis = Literal["documented", "reported", "derived"]

AREAS = (
    *("inline", "recv", "cq", "visibility", "post", "qp", "srq", "ud", "errors"),
    *("mr", "mw", "odp", "xrc", "cm", "device", "threads", "raw", "link", "explore"),
)
TRANSPORTS = {"ib": "InfiniBand and RoCE", "iwarp": "iWARP", "other": "other transports"}
QP_TYPES = ("rc", "uc", "ud", "xrc")


@dataclass(frozen=True)
class Source:
    """A public text that a rule rests on."""

    title: str
    url: str


@dataclass(frozen=True)
class Rule:
    """One promise that a provider is held to, or one behaviour that is only recorded."""

    id: str
    area: str
    statement: str
    level: Level
    binds: tuple[str, ...]  # the transports on which a violation fails
    scope: str  # where it binds, for people
    basis: Basis
    argument: str
    sources: tuple[Source, ...]
    disruptive: bool = False
    ib_qp_types: tuple[str, ...] = ()  # narrows "ib" in `binds`; empty means every type
    untried: str = ""  # why its cases have run on no device, if that is so
    extension: Extension | None = None  # where it comes from, if it is not ours

    @property
    def caveat(self) -> str:
        """The sentence that goes with an untried rule, wherever it is shown."""
        return self.untried and f"The cases of this rule are themselves untried: {self.untried}"

    def binding(self, transport: str, qp_type: str | None = None) -> bool:
        """Whether a violation fails here, whatever the device claims."""
        if self.level != "must" or transport not in self.binds:
            return False
        if transport == "ib" and self.ib_qp_types and qp_type is not None:
            return qp_type in self.ib_qp_types
        return True


@dataclass(frozen=True)
class Question:
    """Something that RDMA programmers keep asking, and the rules that answer it."""

    text: str
    rules: tuple[str, ...]
