"""Saying that a result comes from a model of the adapter, and what in it the model decided."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from conformance.render.text import one_line, wording_file
from conformance.results.standing import Standing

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


def decider(standing: Standing, model: str, value: str = "") -> Decider | None:
    """For the rule, or for one value that it observed. None if there is nothing to say.

    A failure is never called an assumption: the library can break any rule.
    """
    if not model or standing.failures or not standing.judged:
        return None
    entry = deciders().get(standing.rule)
    if entry is None:
        return None if standing.decided else Decider(model="the adapter behaves so")
    applies = model.startswith(entry.get("only", "")) and value not in entry.get("unless", ())
    return Decider(entry.get("library", "") if applies else "", entry.get("model", ""))


def deciders() -> dict[str, Any]:
    return wording_file("models.toml")
