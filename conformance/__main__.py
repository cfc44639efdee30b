import os
import sys

from conformance.cli import main

# `python -m` puts the current folder first, and in a tree of rdma-core that has an unbuilt pyverbs.
if os.path.isfile(os.path.join(sys.path[0], "pyverbs", "device.pyx")):
    sys.path.append(sys.path.pop(0))
sys.exit(main())
