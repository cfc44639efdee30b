"""Keeps the cases out of pytest runs that only pass through this folder."""

from __future__ import annotations

import pytest

from conformance.plugin.keys import ACTIVE


def pytest_ignore_collect(config: pytest.Config) -> bool | None:
    return None if config.stash.get(ACTIVE, False) else True
