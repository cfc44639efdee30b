"""Posting work requests."""

from __future__ import annotations

from typing import NamedTuple

from conformance.calls.data import Handle, Receive, Request, Route
from conformance.calls.kinds import Effect, call


@call("ibv_post_send")
class PostSend(NamedTuple):
    qp: Handle
    requests: tuple[Request, ...]
    routes: tuple[Route, ...] = ()  # of a UD QP
    wipe: bool = False  # returns an Outcome, and zeroes the descriptors as soon as it can


@call("ibv_post_recv")
class PostRecv(NamedTuple):
    queue: Handle
    receives: tuple[Receive, ...]
    wipe: bool = False


@call("ibv_post_srq_recv")
class PostSrqRecv(NamedTuple):
    queue: Handle
    receives: tuple[Receive, ...]
    wipe: bool = False


@call("ibv_wr_start")
class WrStart(NamedTuple):
    qp: Handle


@call("ibv_wr_*")
class WrBuild(NamedTuple):
    """The builder and the setters of one request."""

    qp: Handle
    request: Request
    route: Route | None = None


@call("ibv_wr_complete", Effect.OBSERVES)
class WrComplete(NamedTuple):
    """Returns an Outcome."""

    qp: Handle


@call("ibv_wr_abort")
class WrAbort(NamedTuple):
    qp: Handle
