"""Making a program from a seed.

Each program draws a few features and leaves the others out. Those few then meet far more often
than they would in an even mixture of all (swarm testing).
"""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import TypeVar

from conformance.calls.data import (
    ATOMICS,
    FETCHES,
    OUTBOUND,
    REMOTE_ATOMIC,
    REMOTE_READ,
    REMOTE_WRITE,
    SENDS,
    WRITES,
    Op,
)
from conformance.explore import program as p
from conformance.explore.claims import Claims

ACTIONS = 18
Choice = TypeVar("Choice")

_KEY_FAULTS = ("dead", "range", "pd", "right")
_FAULTS = (
    *(f"{end}-{fault}" for end in ("local", "remote") for fault in _KEY_FAULTS),
    *("too-long", "too-long", "misaligned", "over-inline", "too-many-entries", "opcode", "qkey"),
)
# The opcodes on which a fault, or a kind of fault, has an effect.
_OPS_FOR = {
    "remote": (*WRITES, *FETCHES),
    "local-right": FETCHES,
    "too-long": SENDS,
    "misaligned": ATOMICS,
}
_ONLY_ON = {"misaligned": ("rc",), "opcode": ("uc", "ud"), "qkey": ("ud",)}
# How many of the programs have each.
_FEATURES = {
    **dict.fromkeys(("lists", "pieces", "inline", "unsignalled", "boundaries"), 0.65),
    **dict.fromkeys(("fence", "chains", "events", "faults", "srq", "wr", "tight"), 0.45),
    **dict.fromkeys(("starving", "overflow", "laps", "resize", "windows", "both-ways"), 0.3),
    **dict.fromkeys(("layouts", "bare", "odd-set-up"), 0.25),
    **dict.fromkeys(("halt", "reuse", "destroy", "sqd", "bad-receives"), 0.2),
}
_DEPTHS = (1, 2, 3, 4, 5, 7, 8, 16)
_ROOMS = (
    *(p.Size("zero", 67), p.Size("zero", 301), p.Size("mtu", 40), p.Size("mtu", 1)),
    *(p.Size("2mtu", 64), p.Size("long", 3)),
)


def generate(seed: int, claims: Claims) -> p.Program:
    return _Generator(random.Random(seed), claims).program()


def _fits(fault: str, qp: str) -> bool:
    return qp in _ONLY_ON.get(fault, (qp,))


class _Generator:
    def __init__(self, source: random.Random, claims: Claims) -> None:
        self._random, self._claims = source, claims
        self._on = {name for name, share in _FEATURES.items() if source.random() < share}
        if claims.transport == "other":  # whose errors the contract leaves open
            self._on -= {"faults", "bad-receives", "halt", "destroy", "overflow"}
        self._on -= {"unsignalled", "fence", "reuse", "sqd"} - claims.features
        if "mw-1" not in claims.features and "mw-2" not in claims.features:
            self._on.discard("windows")
        self._faults = source.sample(_FAULTS, 4)
        self._ops = {qp: self._some(ops) for qp, ops in claims.ops.items()}
        types = [qp for qp in ("rc", "rc", "rc", "rc", "uc", "ud") if qp in claims.ops]
        # The first connection's memory serves all, and that of UD has no remote rights.
        chosen = sorted(source.choices(types, k=source.choice((1, 2, 2, 3))))
        self._connections = [self._connection(qp, number) for number, qp in enumerate(chosen)]

    def program(self) -> p.Program:
        makers: list[tuple[str, float, Callable[[int], p.Action]]] = [
            ("", 10, self._post),
            ("", 3, self._poll),
            ("", 1.5, lambda end: p.Settle(end, self._maybe(0.1, "destroy"))),
            ("", 0.2, p.Query),
            ("", 1 + ("starving" in self._on), self._receives),
            ("events", 5, self._arm),
            ("events", 2, p.Fetch),
            ("resize", 2, lambda end: p.Resize(end, self._maybe(0.5), self._pick(0, 1, 9, 70))),
            ("srq", 1.5 * ("limit" in self._claims.features), self._limit),
            ("windows", 3, self._bind),
            ("windows", 0.7, lambda end: p.Invalidate(end ^ 1)),
            ("halt", 0.8, self._at_either_end(p.Halt)),
            ("sqd", 2.5, p.Pause),
            ("reuse", 1.5, lambda end: p.Reconnect(end, self._maybe(0.4))),
            ("destroy", 0.7, self._at_either_end(p.Destroy)),
        ]
        usable = [(weight, make) for feature, weight, make in makers if feature in {"", *self._on}]
        actions = []
        for _, make in self._random.choices(usable, [weight for weight, _ in usable], k=ACTIONS):
            sender = 2 * self._random.randrange(len(self._connections))
            actions.append(make(sender + self._maybe(0.5, "both-ways")))
        return p.Program(tuple(self._connections), tuple(actions), "events" in self._on)

    def _maybe(self, chance: float, feature: str = "") -> bool:
        return feature in {"", *self._on} and self._random.random() < chance

    def _pick(self, *values: Choice) -> Choice:
        return self._random.choice(values)

    def _some(self, values: Sequence[Choice]) -> list[Choice]:
        return [each for each in values if self._maybe(0.6)] or list(values)

    def _at_either_end(self, make: Callable[[int], p.Action]) -> Callable[[int], p.Action]:
        return lambda end: make(end ^ self._maybe(0.5))

    def _connection(self, qp: str, number: int) -> p.Connection:
        has, pick = self._claims.features, self._pick
        is_ib = self._claims.transport == "ib"
        denies = "enforces-qp-rights" in has and qp == "rc" and self._maybe(0.2, "odd-set-up")
        with_srq = f"{qp}-srq" in has and self._maybe(0.8, "srq")
        return p.Connection(
            qp=qp,
            api="wr" if f"{qp}-wr" in has and self._maybe(0.8, "wr") else "post",
            cq=pick("classic", "batch", *["extended"] * ("extended" in has)),
            rq="srq" if with_srq else "own",
            beside=self._random.randrange(max(1, number)),
            share=("cq",) * self._maybe(0.6) + ("srq",) * (with_srq and self._maybe(0.7)),
            one_cq=self._maybe(0.4),
            send_depth=pick(*_DEPTHS) if self._maybe(0.8, "tight") else 16,
            recv_depth=pick(*_DEPTHS) if self._maybe(0.8, "tight") else 16,
            send_sge=pick(2, 3, 4, 6, 6, 32) if "pieces" in self._on else 1,
            recv_sge=pick(1, 2, 3, 4) if "pieces" in self._on else 1,
            inline=pick(1, 28, 64, 100, 220, 300) if "inline" in self._on else 0,
            cq_size=pick(3, 7, 8, 15, 31) if self._maybe(0.6, "tight") else 256,
            signal_all=self._maybe(0.1),
            room=pick(*_ROOMS),
            mtu=pick(256, 1024, 1024, 4096),
            psn=pick(0, self._random.getrandbits(24), (1 << 24) - self._random.randint(1, 12)),
            rnr_retry=7 if "waiting" in has and self._maybe(0.75) else 0,
            reads=pick(0, 3) if is_ib and self._maybe(0.3, "odd-set-up") else pick(1, 2, 4, 16),
            heap=pick("ones", "counting", *map(str, self._random.sample(range(256), 3)))
            if self._maybe(0.15)
            else "",
            vector=pick(0, 0, 1),
            early=pick(1, 3) if self._maybe(0.5, "odd-set-up") else 0,
            passive=is_ib and self._maybe(0.3, "odd-set-up"),
            denied=pick(REMOTE_WRITE, REMOTE_READ, REMOTE_ATOMIC) if denies else 0,
        )

    def _size(self) -> p.Size:
        if not self._maybe(0.75, "boundaries"):
            return p.Size("zero", self._random.randint(1, self._pick(40, 70, 700)))
        anchor = self._pick("zero", "inline", "mtu", "2mtu", "page", "room", "long")
        return p.Size(anchor, self._pick(-3, -1, 0, 0, 0, 1, 2))

    def _work(self, qp: str) -> p.Work:
        op, place, fault = self._pick(*self._ops[qp]), "", ""
        if self._maybe(0.15, "faults") and (faults := [f for f in self._faults if _fits(f, qp)]):
            fault = self._pick(*faults)
            suited = _OPS_FOR.get(fault, _OPS_FOR.get(fault.partition("-")[0], ()))
            op = self._pick(*[each for each in self._claims.ops[qp] if each in suited] or [op])
        if self._maybe(0.6, "windows"):
            place = "old-window" if self._maybe(0.2, "faults") else "window"
            op = Op.SEND_INV if qp == "rc" and not fault and self._maybe(0.2) else op
        elif self._maybe(0.6, "chains"):
            place = "fetched" if op in OUTBOUND and self._maybe(0.5) else "again"
        elif self._maybe(0.4, "bare"):
            place = "bare"
        layouts = "adjoin", *["empty"] * ("skips-empty-entries" in self._claims.features)
        return p.Work(
            op=op,
            size=p.Size() if op in ATOMICS else self._size(),
            pieces=self._pick(2, 3, 32) if self._maybe(0.6, "pieces") else 1,
            unsignalled=self._maybe(0.5, "unsignalled"),
            inline=self._maybe(0.5, "inline"),
            fence=self._maybe(0.3, "fence"),
            solicited="solicited" in self._claims.features and self._maybe(0.3, "events"),
            place=place,
            layout=self._pick(*layouts) if self._maybe(0.5, "layouts") else "",
            fault=fault,
            variant=self._random.randrange(64),
        )

    def _post(self, end: int) -> p.Post:
        qp = self._connections[end // 2].qp
        length = self._random.randint(2, 5) if self._maybe(0.5, "lists") else 1
        return p.Post(
            end,
            tuple(self._work(qp) for _ in range(length)),
            times=self._pick(3, 6, 12) if self._maybe(0.25 / length, "laps") else 1,
            armed=self._maybe(0.25, "events"),
            starved=self._maybe(0.3, "starving"),
            other_api=self._maybe(0.15),
            aborted=self._maybe(0.1),
            overflows=self._maybe(0.15, "overflow"),
        )

    def _receives(self, sender: int) -> p.PostReceives:
        faults = (*_KEY_FAULTS, "too-many-entries")
        return p.PostReceives(
            sender ^ 1,
            self._pick(1, 1, 2, 4),
            self._pick(1, 2, 4),
            self._pick(*faults) if self._maybe(0.5, "bad-receives") else "",
            self._maybe(0.4, "overflow"),
        )

    def _poll(self, sender: int) -> p.Poll:
        of_sends, most = self._maybe(0.5), self._pick(1, 1, 2, 3, 16)
        return p.Poll(sender ^ (not of_sends), of_sends, most, self._maybe(0.75), self._maybe(0.3))

    def _arm(self, sender: int) -> p.Arm:
        of_sends = self._maybe(0.4)
        solicited_only = "solicited" in self._claims.features and self._maybe(0.4)
        return p.Arm(sender ^ (not of_sends), of_sends, solicited_only)

    def _limit(self, sender: int) -> p.Limit:
        grows = self._pick(0, 0, 1, 9) * ("srq-resize" in self._claims.features)
        return p.Limit(sender ^ 1, self._pick(0, 0, 1, 2), grows)

    def _bind(self, sender: int) -> p.Bind:
        mw_type = self._pick(*(each for each in (1, 2) if f"mw-{each}" in self._claims.features))
        return p.Bind(
            sender ^ 1, mw_type, self._size(), self._maybe(0.3, "faults"), self._maybe(0.2)
        )
