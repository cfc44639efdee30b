"""What the oracle raises."""

from __future__ import annotations

from conformance.calls.conditions import Condition


class Objection(Exception):
    """The latest call's result breaks a rule.

    `condition` is what that result should have met. Without one, the polls of its CQ decided it.
    `qp` and `op` are the type of QP and the opcode concerned, where there are any.
    """

    def __init__(
        self,
        rule: str,
        check: str,
        expected: str,
        seen: str,
        qp: str = "",
        op: str = "",
        condition: Condition | None = None,
    ) -> None:
        super().__init__(f"Expected {expected}, but {seen}.")
        self.rule, self.check, self.expected, self.seen = rule, check, expected, seen
        self.qp, self.op, self.condition = qp, op, condition
