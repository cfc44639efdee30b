"""Says whether a record is among the outcomes that the contract allows. It touches no device."""

from conformance.explore.oracle.objection import Objection
from conformance.explore.oracle.reading import Oracle, judge
from conformance.explore.oracle.world import Traits

__all__ = ["Objection", "Oracle", "Traits", "judge"]
