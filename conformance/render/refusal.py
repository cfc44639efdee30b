"""Turning bad input into one message and an exit status."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from conformance.config.errors import UsageError
from conformance.outcome import SetupError
from conformance.render.progress import complain
from conformance.results.folder import NO_ROOM, FolderError, WriteError
from conformance.results.status import NO_VERDICT, WRONG_USAGE

T = TypeVar("T")


def guarded(action: Callable[[], T]) -> T | int:
    try:
        return action()
    except (SetupError, WriteError) as error:
        complain(str(error))
    except (UsageError, FolderError) as error:
        complain(str(error))
        return WRONG_USAGE
    except KeyboardInterrupt:
        complain("Interrupted.")
    except Exception as error:
        # Python's own status would be 1, which blames the device.
        import traceback

        trace = traceback.format_exc()
        complain(_lack_of_room(error) or f"The suite itself failed. Please report this:\n{trace}")
    return NO_VERDICT


def _lack_of_room(error: Exception) -> str | None:
    if not isinstance(error, OSError):
        return None
    # tempfile tries to write in each folder, and then says only that none was found.
    if error.errno not in NO_ROOM and "No usable temporary" not in str(error):
        return None
    where = error.filename or "a file"
    return f"Cannot write {where}: {error.strerror}. Make room in --out and in TMPDIR."
