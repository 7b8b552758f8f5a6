"""Opens an input, whatever it holds: a path, a file's bytes, or a pipe."""

import io
import os
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image

from iconcap_edge._errors import InputError

MAX_STREAM_BYTES = 1 << 30
READERS = min(4, os.cpu_count() or 1)  # each may hold a whole scan


@dataclass(frozen=True)
class Stream:
    """An open binary stream, such as standard input, and what to call it in results."""

    file: BinaryIO
    name: str


@dataclass(frozen=True)
class Prepared:
    """An input as a vision stage takes it. Nothing of the full picture is kept."""

    values: Any
    source: str
    sha256: str | None


def prepared_or_error(prepare: Callable[[Any], Prepared], item: object) -> Prepared | InputError:
    """For a batch, in which a bad input must not stop the others."""
    try:
        return item if isinstance(item, InputError) else prepare(item)
    except InputError as error:
        # A fresh one, as the traceback's frames would keep a half-decoded image alive.
        return InputError(error.code, error.message, error.source)


def read_ahead(
    prepare: Callable[[Any], Prepared], items: Iterable[object], ahead: int
) -> Iterator[Prepared | InputError]:
    """In order. Threads read up to `ahead` files while the caller works on earlier ones."""
    readers = ThreadPoolExecutor(READERS)
    waiting: deque[Future[Prepared | InputError]] = deque()
    try:
        for item in items:
            waiting.append(readers.submit(prepared_or_error, prepare, item))
            # Pixels in memory are read at once, since a caller may reuse their buffer.
            while len(waiting) > (ahead if isinstance(item, str | os.PathLike) else 0):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        readers.shutdown(wait=False, cancel_futures=True)


def run_batch(
    run: Callable[[list[Any]], Iterable[Any]], batch: Sequence[Prepared | InputError]
) -> list[Prepared | InputError]:
    """The same inputs, with what `run` makes of the good ones' values. It may give an error."""
    values = [item.values for item in batch if isinstance(item, Prepared)]
    results = iter(run(values) if values else ())

    def done(item: Prepared) -> Prepared | InputError:
        if isinstance(result := next(results), InputError):
            return InputError(result.code, result.message, item.source)
        return Prepared(result, item.source, item.sha256)

    return [done(item) if isinstance(item, Prepared) else item for item in batch]


def source_name(item: object) -> str:
    if isinstance(item, Stream):
        return item.name
    if isinstance(item, str | os.PathLike):
        return os.fsdecode(item)
    return "<image>" if isinstance(item, Image.Image) else f"<{type(item).__name__}>"


@contextmanager
def reading(item: object) -> Iterator[str]:
    """Gives the input's name, and turns what goes wrong into an InputError with that name."""
    source = source_name(item)
    try:
        yield source
    except InputError as error:
        error.source = source
        raise
    except FileNotFoundError:
        raise InputError("not_found", "no such file", source) from None
    except (OSError, ValueError) as error:  # ValueError: a path with a null character
        cause = getattr(error, "strerror", None) or error
        raise InputError("unreadable", f"cannot read it: {cause}", source) from error


@contextmanager
def seekable(item: object) -> Iterator[BinaryIO]:
    if isinstance(item, bytes | bytearray | memoryview):
        yield io.BytesIO(item)
    elif isinstance(item, Stream):
        yield _buffered(item.file)
    elif isinstance(item, str | os.PathLike):
        with Path(item).open("rb") as file:
            yield file if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else _buffered(file)
    else:
        raise InputError("bad_input", "expected a path, bytes, a PIL image or an RGB array")


def _buffered(pipe: BinaryIO) -> BinaryIO:
    buffer = io.BytesIO()
    while chunk := pipe.read(1 << 20):
        buffer.write(chunk)
        if buffer.tell() > MAX_STREAM_BYTES:
            raise InputError("too_large", "a piped input may have 1 GiB at most; pass a file")
    buffer.seek(0)
    return buffer
