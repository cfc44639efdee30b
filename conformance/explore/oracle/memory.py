"""What each buffer must hold, given the writes that have ended and those that may be under way."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from conformance.calls.data import Buffer, Handle


@dataclass(eq=False)
class Write:
    """A device's write to a cell. Until it has ended, its bytes may hold anything."""

    cell: Cell
    start: int
    end: int
    data: bytes | None  # None: whatever is found there once it has ended
    stream: object  # writes of one stream take effect in order
    rule: str
    about: tuple[str, str]  # the type of QP and the opcode
    ended: bool = False
    is_result: bool = False  # of a READ or an atomic, at its initiator


@dataclass(eq=False)
class Cell:
    """A buffer that has been filled."""

    buffer: Buffer
    content: bytes
    writes: list[Write] = field(default_factory=list)
    readers: set[object] = field(default_factory=set)  # requests that may still read it
    # What a change that no write explains would break, and for whose sake.
    rule: str = "recv.scatter"
    about: tuple[str, str] = ("", "")

    def after(self, stream: object) -> bytes | None:
        """What it holds once the stream's writes so far have succeeded. None if that is open."""
        content = self.content
        for write in self.writes:
            if write.data is None or not (write.ended or (stream and write.stream is stream)):
                return None
            content = content[: write.start] + write.data + content[write.end :]
        return content

    def expected(self, seen: bytes) -> bytes:
        """What a read must find: `seen` itself, wherever the contract leaves the bytes open."""
        content = self.content
        for write in self.writes:
            is_known = write.ended and write.data is not None
            part = write.data if is_known else seen[write.start : write.end]
            content = content[: write.start] + (part or b"") + content[write.end :]
        return content


class Memory:
    def __init__(self) -> None:
        self.contexts: dict[Handle, Handle] = {}  # of each mapping
        self.ripe: dict[Cell, None] = {}  # with a write that has ended since they were last read
        self.released: dict[Cell, None] = {}  # given back to the program by a completion
        self._cells: defaultdict[Handle, list[Cell]] = defaultdict(list)

    def __iter__(self) -> Iterator[Cell]:
        return (cell for cells in self._cells.values() for cell in cells)

    def add(self, buffer: Buffer, content: bytes) -> None:
        self._cells[buffer.mapping].append(Cell(buffer, content))

    def find(self, part: Buffer) -> tuple[Cell, int]:
        """The cell that holds a range, and where in it the range starts."""
        for cell in reversed(self._cells[part.mapping]):
            if 0 <= part.address - cell.buffer.address <= cell.buffer.length - part.length:
                return cell, part.address - cell.buffer.address
        raise ValueError(f"{part} lies in no buffer that has been filled.")

    def gathered(self, parts: Sequence[Buffer], stream: object) -> bytes | None:
        pieces = []
        for part in parts:
            cell, start = self.find(part)
            if (content := cell.after(stream)) is None:
                return None
            pieces.append(content[start : start + part.length])
        return b"".join(pieces)

    def end(self, writes: Sequence[Write], whole: bool = True) -> None:
        """Unless they are `whole`, the device has only let go of their bytes."""
        for write in writes:
            if not write.ended:
                write.ended, write.data = True, write.data if whole else None
                self.ripe[write.cell] = None

    def accept(self, cell: Cell, seen: bytes) -> None:
        cell.content = seen
        while cell.writes and cell.writes[0].ended:
            write = cell.writes.pop(0)
            cell.about = write.about
        self.ripe.pop(cell, None)
