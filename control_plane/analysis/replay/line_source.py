"""The lines of a traffic file: a path, standard input or bytes, optionally gzipped."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from runtime_agent.errors import GearplaneError

MAX_LINE_LENGTH = 64 * 1024 * 1024  # a column that is not read may hold a prompt with images
STANDARD_INPUT = Path("-")

_GZIP_FIRST_BYTE = b"\x1f"  # a pipe may deliver a single byte first


class TrafficError(GearplaneError, ValueError):
    """A traffic file cannot be read. The message gives the path, the line and the cause."""


@dataclass(frozen=True)
class LineLimits:
    """The limits on a file's text after decompression. Lengths are in characters."""

    line_length: int = MAX_LINE_LENGTH
    line_count: int = sys.maxsize
    total_length: int = sys.maxsize


@dataclass
class LineSource:
    """An iterable of lines. If `content` is given, `path` is only its name in error messages."""

    path: Path
    content: bytes | None = None
    limits: LineLimits = LineLimits()

    @property
    def is_rereadable(self) -> bool:
        """Whether the source can be iterated twice, which a pipe cannot."""
        return self.content is not None or (self.path != STANDARD_INPUT and self.path.is_file())

    @property
    def bytes_read(self) -> int:
        """The current file offset during iteration, or 0 if the file is closed or not seekable."""
        return self._file.tell() if not self._file.closed and self._file.seekable() else 0

    def build_error(self, message: str, line: int | None = None) -> TrafficError:
        """Return an error that names the file, and `line` if it is given."""
        return TrafficError(f"{self.path}{f', line {line}' if line else ''}: {message}")

    def __iter__(self) -> Iterator[str]:
        try:
            self._file = self._open_file()
            is_gzipped = self._file.peek(1).startswith(_GZIP_FIRST_BYTE)
            stream = gzip.GzipFile(fileobj=self._file) if is_gzipped else self._file
            # Invalid bytes are rejected line by line, because a torn line can end inside a character.
            with (
                closing(self._file),
                io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape", newline="") as text,
            ):
                yield from self._iter_lines(text)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise self.build_error(f"the gzip data is damaged or incomplete: {error}") from None
        except OSError as error:
            raise self.build_error(error.strerror or str(error)) from None

    def _open_file(self) -> io.BufferedReader:
        if self.content is not None:
            return io.BufferedReader(io.BytesIO(self.content))
        return open(0, "rb", closefd=False) if self.path == STANDARD_INPUT else self.path.open("rb")

    def _iter_lines(self, text: io.TextIOWrapper) -> Iterator[str]:
        limits, total_length = self.limits, 0
        for line_number, line in enumerate(iter(partial(text.readline, limits.line_length), ""), 1):
            total_length += len(line)
            if len(line) == limits.line_length:
                raise self.build_error(f"the line has over {limits.line_length:,} characters", line_number)
            if line_number > limits.line_count:
                raise self.build_error(f"the file has over {limits.line_count:,} lines")
            if total_length > limits.total_length:
                raise self.build_error(f"the file has over {limits.total_length:,} characters")
            yield line
