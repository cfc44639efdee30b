"""The reports of every port in a run's folder, and their matrix."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from conformance.config.errors import UsageError
from conformance.render.files import write_matrix, write_reports
from conformance.render.models import device_title
from conformance.render.progress import complain, say
from conformance.render.text import one_line
from conformance.results.diff import pair_up
from conformance.results.folder import (
    JOURNAL,
    MATRIX,
    REPORT,
    REPORTS,
    RESULTS,
    FolderError,
    discard,
)
from conformance.results.reading import Found, read, result_files


def render_run(folder: Path) -> None:
    """The reports of a run that has just ended, however it did. Its status stands regardless."""
    found = []
    discard(folder, [MATRIX])
    for file in result_files(folder):
        discard(file.parent, REPORTS)
        try:
            found.append(Found(read(file), file, file.parent.relative_to(folder)))
        except FolderError as error:
            complain(str(error))
    try:
        render(found, None, folder)
    except FolderError as error:
        complain(str(error))


def render(
    found: Sequence[Found], out: Path | None, home: Path, earlier: Sequence[Found] = ()
) -> None:
    """Without `out`, reports go beside their results and the matrix into `home`."""
    pairs = pair_up(earlier, found) if earlier else []
    before = {id(new): old.results for old, new in pairs if old and new}
    gone = [
        device_title(str(old.below), old.results.facts) for old, new in pairs if old and not new
    ]
    written = []
    for each, folder in zip(found, _folders(found, out)):
        overview = write_reports(each.results, folder, _own_folder(each), before.get(id(each)))
        written.append((overview, folder))
        say(f"{one_line(overview.verdict)}\n  {one_line(folder / REPORT)}")
    if len(written) > 1 or gone:
        say(f"Side by side:\n  {one_line(write_matrix(written, out or home, gone))}")


def _own_folder(each: Found) -> Path:
    """A file under a name of its own may have others beside it, so it gets its own folder."""
    if each.file.name in (RESULTS, JOURNAL):
        return each.file.parent
    return each.file.with_name(f"{each.file.name}.report")


def _folders(found: Sequence[Found], out: Path | None) -> list[Path]:
    own = [_own_folder(each) for each in found]
    places = [folder.resolve() for folder in own]
    if len(set(places)) < len(places):
        raise UsageError("A port's journal and its results are both named. Keep one.")
    if out is None:
        return own
    shared = os.path.commonpath(places)
    folders = [out / place.relative_to(shared) for place in places]
    for folder, place in zip(folders, places):
        taken = any(os.path.exists(folder / name) for name in (RESULTS, JOURNAL))
        if taken and folder.resolve() != place:
            raise UsageError(f"{folder} holds another run's results. Choose another --out.")
    return folders
