"""Turning bad input into one message and an exit status."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from conformance.config.errors import UsageError
from conformance.outcome import SetupError
from conformance.render.progress import complain
from conformance.results.folder import FolderError
from conformance.results.status import NO_VERDICT, WRONG_USAGE

T = TypeVar("T")


def guarded(action: Callable[[], T]) -> T | int:
    try:
        return action()
    except (UsageError, FolderError) as error:
        complain(str(error))
        return WRONG_USAGE
    except SetupError as error:
        complain(str(error))
    except KeyboardInterrupt:
        complain("Interrupted.")
    except Exception:
        # Python's own status would be 1, which blames the device.
        import traceback

        complain(f"The suite itself failed. Please report this:\n{traceback.format_exc()}")
    return NO_VERDICT
