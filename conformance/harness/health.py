"""Whether a device still works at all."""

from __future__ import annotations

from contextlib import suppress

from conformance.calls.data import Op
from conformance.harness.rig import Rig
from conformance.outcome import Inconclusive, Record, Unsupported
from conformance.setting import Setting


def trouble(setting: Setting) -> str | None:
    """What stops one message on a new connection, if anything does.

    A sign of life at either end is enough. Wrong bytes or fields are for the cases to find, and a
    device that gets much wrong must still be tested to the end.
    """
    moved = False
    try:
        with suppress(Unsupported, Inconclusive), Rig(setting, Record(), {}) as rig:
            pair = rig.connect(qp=rig.plain_qp)
            pair.post(pair.prepare(Op.SEND, 8))
            seen = pair.target.recv_cq.wait(1, rig.timeout) + pair.initiator.send_cq.poll(1)
            moved = any(not completion.status for completion in seen)
            if not moved:
                return "A SEND on a new connection did not succeed at either end."
    except Exception as error:
        return None if moved else " ".join(str(error).split()) or type(error).__name__
    return None
