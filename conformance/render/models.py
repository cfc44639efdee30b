"""Saying that a result comes from a model of the adapter, and what in it the model decided."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from conformance.render.text import one_line
from conformance.rules import catalogue

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# The providers that have been run on models alone.
MODELLED = ("mlx4", "mlx5")


class Decider(NamedTuple):
    """What the real library contributes to a rule's result, and what the model does."""

    library: str = ""
    model: str = ""

    @property
    def is_assumption(self) -> bool:
        return not self.library

    @property
    def sentence(self) -> str:
        if self.is_assumption:
            return f"The model's assumption: {self.model}."
        rest = f" The model assumes that {self.model}." if self.model else ""
        return f"The real library {self.library}.{rest}"


def model_of(facts: Mapping[str, Any]) -> str:
    return one_line(facts.get("model") or "")


def device_title(name: str, facts: Mapping[str, Any]) -> str:
    """A device or a provider as every output names it, such as `mlx5_0 (mlx5-roce model)`."""
    model = model_of(facts)
    return f"{name} ({model} model)" if model else name


def caveat(facts: Mapping[str, Any]) -> str:
    """What a model's result shows, in a sentence. Empty for any other result."""
    return (
        "The real user-space library ran over a software model of the adapter: this tests the "
        "library and the suite, not silicon, firmware or the kernel driver."
        if model_of(facts)
        else ""
    )


def decider(rule: str, model: str) -> Decider | None:
    """None without a model, and for a binding rule of which there is nothing special to say."""
    if not model:
        return None
    entry = deciders().get(rule)
    if entry is None:
        observed = rule in catalogue() and catalogue()[rule].level == "observe"
        return Decider(model="the adapter behaves so") if observed else None
    applies = model.startswith(entry.get("only", ""))
    return Decider(entry.get("library", "") if applies else "", entry.get("model", ""))


@cache
def deciders() -> dict[str, dict[str, str]]:
    return tomllib.loads(Path(__file__).with_name("models.toml").read_text(encoding="utf-8"))
