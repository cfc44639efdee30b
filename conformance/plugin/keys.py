"""The names under which the plugin's parts find one another in pytest."""

from __future__ import annotations

import pytest

PREFIX = "rdma-"
CONTROLLER = "rdma-controller"
WORKER_INPUT = "rdma_conformance"
ACTIVE = pytest.StashKey[bool]()
