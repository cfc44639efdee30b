"""`draft`: an expectation file that covers the new failures of a run."""

from __future__ import annotations

import argparse
from pathlib import Path

from conformance.config.errors import UsageError
from conformance.render.draft import draft
from conformance.render.progress import complain, emit
from conformance.results.folder import cannot_write, discard
from conformance.results.reading import find, once
from conformance.results.wording import count


def main(arguments: argparse.Namespace) -> int:
    found = once(each for path in arguments.results for each in find(path))
    text, entries = draft([each.results for each in found])
    if arguments.out is None:
        emit(text, end="", encoding="utf-8")  # TOML is UTF-8 in every locale
    else:
        _create(arguments.out, text)
    if entries:
        complain(f"Drafted {count(entries, 'deviation')}. Write each one's cause.")
    else:
        complain("The draft is empty, because there is no new failure.")
    return 0


def _create(path: Path, text: str) -> None:
    try:
        with path.open("xb") as file:
            file.write(text.encode())
    except FileExistsError:
        raise UsageError(f"{path} exists. Choose another --out.") from None
    except OSError as error:
        discard(path.parent, [path.name])
        raise cannot_write(path, error) from None
