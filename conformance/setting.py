"""What a case is run against: a port, its fabric, its peer and the depth of the run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

LAB_VARIABLE = "RDMA_CONFORMANCE_LAB"  # under `lab`: the name of the guest or the model
SOFT_MARK = "rdma-conformance "  # begins the alias of an interface that `run --soft` has made
SLOWDOWN_VARIABLE = "RDMA_CONFORMANCE_SLOWDOWN"  # in a slow guest: multiplies waits and limits
MODEL_VARIABLE = "RDMA_CONFORMANCE_MODEL"  # under --model: its name
# Under --rdma-core: names the folder of libraries that a run must load, and a file in it.
TREE_VARIABLE, TREE_FACTS = "RDMA_CONFORMANCE_RDMA_CORE", "tree.json"
# From the lab: a JSON object with the facts that only it knows, such as the patches.
TESTED_VARIABLE = "RDMA_CONFORMANCE_TESTED"
TESTED_FACTS = ("kernel_tree", "kernel_variant", "patches", "given_modules", "debs")

# What a provider's file may promise beyond the contract, and the ways in which it may have its
# library run. docs/drivers/library-modes.md describes both.
PROMISES = (
    *("frees-srq-slots", "lockless-polling", "refuses-early-posts", "refuses-tight-resize"),
    *("sets-errno", "skips-empty-entries", "skips-empty-receive-entries"),
    *("enforces-qp-rights", "queries-everything", "checks-attributes"),
)
MODES = (
    *("wide-completions", "no-data-in-completions", "doorbells-only", "direct-inline-only"),
    *("single-threaded", "stalled-polling", "adaptive-polling", "signed-requests"),
    *("few-doorbells", "huge-rings"),
)


@dataclass(frozen=True)
class Fabric:
    """A site's settings for one port. None means that the suite chooses."""

    gid_index: int | None = None
    gid: str | None = None
    pkey: int | None = None
    service_level: int = 0
    traffic_class: int = 0
    hop_limit: int = 64
    mtu: int | None = None  # bytes
    ack_timeout: int = 14  # 4.096 microseconds times two to this power
    retry_count: int = 7
    wait_seconds: float = 10.0  # for something that must happen
    source_address: str | None = None


@dataclass(frozen=True)
class Port:
    """One port of one device, as the system describes it."""

    device: str
    number: int
    driver: str  # from the kernel, never from the device's name
    transport: str  # "ib" (InfiniBand and RoCE), "iwarp" or "other"
    link_layer: str  # "InfiniBand", "Ethernet" or "unspecified"
    state: str  # "active", "down", "init", ...
    netdev: str | None = None
    representor: bool = False  # a port of the adapter's switch, which carries no RDMA


@dataclass(frozen=True)
class Peer:
    """Where the target runs. The default is the initiator's own port, in its own process."""

    host: str | None = None  # an ssh destination
    separate_process: bool = False
    device: str | None = None
    port: int | None = None
    fabric: Fabric | None = None  # None: as on the initiator, but for its addresses
    python: str = "python3"
    ssh_config: str | None = None
    lossy: bool = False  # the site induces loss on the link


@dataclass(frozen=True)
class Setting:
    """Everything that one case is told."""

    port: Port
    fabric: Fabric = Fabric()
    peer: Peer = Peer()
    profile: str = "standard"
    seed: int = 0  # this case's own: derived from the run's seed, its id and the soak round
    disruptive: bool = False
    tuning: Mapping[str, int] = field(default_factory=dict)  # from the provider's file
    promises: tuple[str, ...] = ()  # likewise
    modes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # each one's variables
    steerings: tuple[str, ...] = ()  # from the known deviations that hold here
    shrink_seconds: float = 0.0  # for a generated program that fails
