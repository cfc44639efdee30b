"""The conformance suite for RDMA providers."""

import sys

from conformance.moved import Importer

__version__ = "0.1.0"

sys.meta_path.append(Importer())
