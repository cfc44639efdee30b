"""`draft`: an expectation file that covers the new failures of a run."""

from __future__ import annotations

import argparse
import sys

from conformance.config.errors import UsageError
from conformance.render.draft import draft
from conformance.render.progress import complain
from conformance.results.folder import cannot_write
from conformance.results.reading import find, once
from conformance.results.wording import count


def main(arguments: argparse.Namespace) -> int:
    found = once(each for path in arguments.results for each in find(path))
    text, entries = draft([each.results for each in found])
    if arguments.out is None:
        sys.stdout.buffer.write(text.encode())  # TOML is UTF-8 in every locale
    else:
        try:
            with arguments.out.open("xb") as file:
                file.write(text.encode())
        except FileExistsError:
            raise UsageError(f"{arguments.out} exists. Choose another --out.") from None
        except OSError as error:
            raise cannot_write(arguments.out, error) from None
    if entries:
        complain(f"Drafted {count(entries, 'deviation')}. Write each one's cause.")
    else:
        complain("The draft is empty, because there is no new failure.")
    return 0
