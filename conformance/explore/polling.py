"""Polling, waiting for what is owed, and looking at the memory that completions speak of."""

from __future__ import annotations

from collections.abc import Iterable

from conformance.calls.cq import GetCqEvent, PollCq
from conformance.calls.data import CqEvent, Event, Handle
from conformance.calls.device import GetAsyncEvent
from conformance.calls.kinds import Call
from conformance.calls.memory import InvertMemory, ReadMemory
from conformance.explore.oracle.memory import Cell
from conformance.explore.oracle.owed import hoped, owed
from conformance.explore.oracle.state import Cq, Send
from conformance.explore.stage import Stage

_MOST = 64


class Poller:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._world = stage, stage.world
        self._awaited: set[Send] = set()  # unreliable messages that have had their time

    def poll(self, cq: Cq, most: int, least: int = 0, seconds: float = 0, style: str = "") -> int:
        """Reads at once whatever the completions may cover, since late bytes soon arrive."""
        stage, style = self._stage, style or self._stage.cqs[cq.handle].style
        calls: list[Call] = [PollCq(cq.handle, most, seconds, style, least or None)]
        if watched := _watched(cq):
            calls.append(ReadMemory(tuple(cell.buffer for cell in watched)))
        polled = stage.do(stage.homes[cq.context], *calls)
        stage.cqs[cq.handle].checked(polled, most)
        self.look_at(self._world.memory.ripe)
        self._reuse()
        return len(polled)

    def wait(self, cq: Cq, most: int = _MOST, style: str = "", retries_too: bool = False) -> bool:
        """For what is owed, or briefly for what is likely. False if there is neither."""
        if debts := owed(self._world, cq, retries_too):
            self.poll(cq, most, min(most, len(debts)), self._stage.patience, style)
        elif likely := [each for each in hoped(cq) if each not in self._awaited][:most]:
            self._awaited.update(likely)
            self.poll(cq, most, len(likely), self._stage.rig.settle_time, style)
        return bool(debts or likely)

    def settle(self, retries_too: bool = False) -> None:
        cqs = self._world.cqs.values()
        while sum(self.wait(cq, retries_too=retries_too) for cq in cqs):
            pass

    def drain(self, cq: Cq) -> None:
        while self.poll(cq, _MOST) == _MOST:
            pass

    def fetch_events(self, context: Handle) -> None:
        stage, home = self._stage, self._stage.homes[context]
        cqs = [cq for cq in self._world.cqs.values() if cq.context == context and cq.channel]
        while cqs:
            seconds = stage.patience * any(cq.event_owed for cq in cqs)
            event: CqEvent | None = stage.do(home, GetCqEvent(cqs[0].channel, seconds))
            if event is None:
                break
            self.poll(self._world.cqs[event.cq], 1)
        for qp in self._world.qps.values():
            for kinds in list(qp.events_owed) if qp.context == context else ():
                stage.do(home, GetAsyncEvent(qp.handle, context, kinds, stage.patience))
        for srq in self._world.srqs.values():
            limit = srq.handle, context, (Event.SRQ_LIMIT_REACHED,)
            while srq.qps[0].context == context and srq.limit_arms:
                if not stage.do(home, GetAsyncEvent(*limit, stage.patience * srq.limit_owed)):
                    break
                if not srq.limit_arms:
                    stage.do(home, GetAsyncEvent(*limit, 0))

    def look_at(self, cells: Iterable[Cell]) -> None:
        self._at_each_end(ReadMemory, list(cells))

    def _reuse(self) -> None:
        """As an application would: so a device that still reads or writes there shows it."""
        released = self._world.memory.released
        idle = [cell for cell in released if not (cell.writes or cell.readers)]
        for cell in idle:
            del released[cell]
        self._at_each_end(InvertMemory, idle)

    def _at_each_end(self, kind: type[ReadMemory | InvertMemory], cells: list[Cell]) -> None:
        contexts = self._world.memory.contexts
        for context, home in self._stage.homes.items() if cells else ():
            if own := [cell.buffer for cell in cells if contexts[cell.buffer.mapping] == context]:
                self._stage.do(home, kind(tuple(own)))


def _watched(cq: Cq) -> list[Cell]:
    writes = []
    for qp in cq.qps:
        if qp.send_cq is cq:
            writes += [write for send in qp.sends for write in send.local_writes]
        if qp.recv_cq is cq and qp.inbound:
            writes += [write for recv in qp.rq.posted[: len(qp.inbound)] for write in recv.writes]
            writes += [write for send in qp.inbound[0].qp.unplaced for write in send.remote_writes]
    return list(dict.fromkeys(write.cell for write in writes))
