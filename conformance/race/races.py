"""The races that cases ask for, each on the best engine that this host has."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from conformance.calls.data import ATOMICS, OPS_OF, Op
from conformance.harness import probes
from conformance.harness.pair import Pair
from conformance.harness.rig import Rig
from conformance.outcome import Unsupported
from conformance.race import build, driver, fallback, sizes
from conformance.race.layout import ROUND, Crowd
from conformance.race.model import Race

# How far apart contending threads may start, after they have met.
SPREADS_NS = (0, 256, 0, 2048)
# Longer than a turn takes, so that a thread is hardly ever in a yield when its message comes.
_RELAY_YIELD_NS = 200_000


def connect(rig: Rig, local: bool = True, **requested: Any) -> Pair:
    """A pair with room for whatever the engine posts. If local, both ends are in this process."""
    if local:
        rig.require_shared_memory()
    room = {"send_depth": ROUND + 8, "recv_depth": ROUND + 8, "send_sge": 2, "recv_sge": 2}
    return rig.connect(**{**room, "inline": 64, **requested})


def race(name: str, pair: Pair, lengths: Sequence[int], **choices: Any) -> Race:
    """One message a trial. `name` and `choices` are as for NativeRace."""
    for op in choices["op"], choices.get("signal", Op.SEND):
        if op not in pair.spec.newer_ops:
            probes.require(pair.rig, op, pair.spec)
    if build.engine() is None and fallback.can_run(name, choices):
        return fallback.PythonRace(name, pair, lengths, **choices)
    if name == "relay":
        choices.update(slots=ROUND, yield_ns=_RELAY_YIELD_NS)
    return driver.NativeRace(name, pair, lengths, **choices)


def rounds(
    pair: Pair,
    crowd: Crowd = Crowd.NONE,
    ops: Sequence[Op] = (),
    lengths: Sequence[int] = (),
    **choices: Any,
) -> Race:
    """Rounds of mixed messages: of these opcodes, or of all, as far as the device has them."""
    probes.require_flags(pair.rig, 0, pair.spec)  # most of a round is not signalled
    usable = []
    for op in ops or OPS_OF[pair.spec.qp]:
        # What an atomic returns can be foreseen only if the order of posting is known.
        if op in OPS_OF[pair.spec.qp] and not (op in ATOMICS and crowd is Crowd.SENDS):
            with suppress(Unsupported):
                probes.require(pair.rig, op, pair.spec)
                usable.append(op)
    lengths = lengths or (sizes.mixed(pair) if crowd is Crowd.NONE else sizes.one_packet(pair))
    made = driver.rounds(pair, lengths, ops=driver.mask_of(usable), crowd=crowd, **choices)
    if crowd is Crowd.NONE:
        made.threads = (1,)
    else:
        made.threads = (min(driver.crowd_size(), 2 if crowd is Crowd.RESIZES else ROUND),)
    return made
