"""Making calls at either end, and keeping the one log of them."""

from __future__ import annotations

import errno
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from conformance.calls import rounds
from conformance.calls.conditions import Condition, Succeeds
from conformance.calls.data import Handle, Refusal, describe_errno
from conformance.calls.kinds import KINDS, Call, Effect, effect_of, handles_in
from conformance.calls.memory import Fill
from conformance.calls.record import Check, Completed, Log
from conformance.harness.testbed import Side
from conformance.outcome import Unsupported, Violation
from conformance.verbs.peer import RemoteExecutor

_BYTES_PER_STEP = 2048  # of messages, which weigh on a log as so many steps would
CLEAN_REFUSALS = (errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL, errno.EPROTONOSUPPORT)


class Session:
    """The calls of one attempt at a case, or of one probe."""

    def __init__(self) -> None:
        self.log: Log = []
        self.known: dict[Handle, Any] = {}  # what the call that made each object returned
        self.checks = 0
        self.bytes_logged = 0
        self._is_whole = self._may_fold = True
        self._callers: dict[Side, Caller] = {}
        self._numbers: Counter[str] = Counter()

    def at(self, side: Side) -> Caller:
        if side not in self._callers:
            self._callers[side] = Caller(self, side)
        return self._callers[side]

    def name(self, stem: str) -> Handle:
        self._numbers[stem] += 1
        return f"{stem}[{self._numbers[stem] - 1}]"

    def passed(self, name: str, condition: Condition | Completed | None, subject: object) -> None:
        self.checks += 1
        if condition is not None:
            self.log.append((Check(name, condition), subject))
        if len(self.log) + self.bytes_logged // _BYTES_PER_STEP > rounds.MOST_STEPS:
            self._shorten()

    def _shorten(self) -> None:
        """Keeps a long stream's log small. One that has no rounds to fold is given up."""
        if self._may_fold:
            self.log[:] = rounds.folded(self.log) if self._is_whole else []
            self.bytes_logged = sum(call[0].length for call, _ in self.log if type(call) is Fill)
            if len(self.log) + self.bytes_logged // _BYTES_PER_STEP > rounds.MOST_STEPS // 2:
                self.log[:], self.bytes_logged, self._is_whole = [], 0, False

    def failed(
        self,
        check: Check,
        subject: object,
        expected: str,
        seen: str,
        aspect: str = "",
        **evidence: Any,
    ) -> Violation:
        """The Violation to raise. It keeps the log as it is now, whatever is called afterwards."""
        named = {"name": check.name + aspect, "expected": expected, "seen": seen}
        violation = Violation(f"Expected {expected}, but {seen}.", check=named, **evidence)
        violation.log = [*self.log, (check, subject)] if self._is_whole else []
        return violation

    def refused(
        self, verb: str, code: int, subject: object, condition: Condition | None = None
    ) -> Violation:
        name = "refused." + (verb.split()[0] if verb.startswith("ibv_") else "teardown")
        check, seen = Check(name, condition or Succeeds()), f"it returned {describe_errno(code)}"
        return self.failed(check, subject, f"{verb} to succeed", seen, errno=code)

    @contextmanager
    def forgetting(self) -> Iterator[None]:
        """If the block ends well, the log keeps only the making of the objects that outlive it."""
        start, may_fold, self._may_fold = len(self.log), self._may_fold, False
        try:
            yield
        finally:
            self._may_fold = may_fold
        calls = [entry for entry in self.log[start:] if not isinstance(entry[0], Check)]
        ended = {call[0] for call, _ in calls if effect_of(call) is Effect.DESTROYS}
        self.log[start:] = [
            (call, result)
            for call, result in calls
            if effect_of(call) is Effect.CREATES and ended.isdisjoint(handles_in(call))
        ]

    def unclaimed_events(self) -> dict[str, list[str]]:
        """Asynchronous events that nobody asked for. Raises PeerLost if a link has died."""
        found = {side.role: caller.unclaimed_events() for side, caller in self._callers.items()}
        return {role: events for role, events in found.items() if events}

    def close(self) -> None:
        while self._callers:
            self._callers.popitem()[1].close()


class Caller:
    """A session's calls at one side."""

    def __init__(self, session: Session, side: Side) -> None:
        self.session, self.side, self._log = session, side, session.log
        self.executor = side.executor(session.known)
        self._perform = self.executor.perform
        self.unclaimed_events, self.close = self.executor.unclaimed_events, self.executor.clear

    def attempt(self, call: Call, perform: Callable[[Any], Any] | None = None) -> Any:
        """Returns the result, which may be a Refusal."""
        result = (perform or self._perform)(call)
        self._log.append((call, result))
        return result

    def do(self, call: Call, verb: str = "") -> Any:
        """The device claims this, so a refusal is a failure. `verb` is what its message says."""
        result = self._perform(call)
        self._log.append((call, result))
        if type(result) is Refusal:
            raise self.failure(call, result, verb)
        return result

    def optional(self, call: Call, offer: str, feature: str | None, verb: str = "") -> Any:
        """The device need not have this, so a clean refusal makes the case unsupported."""
        result = self.attempt(call)
        if type(result) is Refusal:
            raise self.lack(call, result, offer, feature, verb)
        return result

    def do_all(self, calls: Sequence[Call], verb: str = "") -> list[Any]:
        """With as little as possible between them, even behind a link."""
        return self._finish(calls, self.executor.perform_all(calls), verb)

    def begin_all(self, calls: Sequence[Call]) -> Callable[[], list[Any]]:
        """Has another process make the calls meanwhile, until a poll comes back empty."""
        if not isinstance(self.executor, RemoteExecutor):
            raise ValueError("Only a side behind a link runs by itself.")
        answer = self.executor.begin(calls, until_stalled=True)
        return lambda: self._finish(calls, answer(), "")

    def failure(self, call: Call, refusal: Refusal, verb: str = "") -> Violation:
        verb = refusal.verb or verb or KINDS[type(call)].verb
        return self.session.refused(verb, refusal.code, refusal)

    def lack(
        self, call: Call, refusal: Refusal, offer: str, feature: str | None, verb: str = ""
    ) -> Violation | Unsupported:
        if abs(refusal.code) not in CLEAN_REFUSALS:
            return self.failure(call, refusal, verb)
        reason = f"{verb or KINDS[type(call)].verb} returned {describe_errno(refusal.code)}"
        return self.unsupported(f"does not offer {offer}: {reason}", feature)

    def unsupported(self, lack: str, feature: str | None) -> Unsupported:
        return Unsupported(f"The {self.side.role}'s device {lack}.", feature)

    def _finish(self, calls: Sequence[Call], results: list[Any], verb: str) -> list[Any]:
        self._log.extend(zip(calls, results))
        if results and type(results[-1]) is Refusal:
            raise self.failure(calls[len(results) - 1], results[-1], verb)
        return results


# The sessions of the rigs that are open, the innermost last. Checks go to that one.
ACTIVE: list[Session] = []


def current() -> Session:
    return ACTIVE[-1] if ACTIVE else Session()
