"""See `harness.health`."""

from conformance.harness.health import trouble

__all__ = ["trouble"]
