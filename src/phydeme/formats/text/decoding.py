"""Decompression and decoding of input files."""

import gzip
import logging
import unicodedata
import zlib
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from phydeme.errors import InputError

FilePath = str | PathLike[str]

MAX_BYTES = 10**9
MAX_LINES = 20_000_000  # the line count of the largest supported FASTA file
MAX_NESTING = 100  # the depth limit for formats that do not need deep nesting
MAX_COMPRESSION_RATIO = 300  # identical sequences compress about 130-fold
MAX_UNCHECKED_BYTES = 10**8  # the decompressed size above which MAX_COMPRESSION_RATIO applies
_BLOCK_SIZE = 2**22

# Suppress the decoder's warning, which would duplicate the InputError of `read_text`.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def read_text(path: FilePath) -> str:
    """Return the text of a plain or gzipped file, with line endings normalized to line feeds."""
    # Imported lazily, to shorten the startup of commands that read no file.
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(_read_bytes(path), user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if "\0" in text or (text and decoded.contains_replacement_characters):
        raise InputError(
            "this is not a text file. Extract it if it is an archive, or save it as plain text in UTF-8.",
            file=path,
        )
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if len(text) > MAX_LINES and text.count("\n") > MAX_LINES:
        raise InputError(
            f"the file exceeds the limit of {MAX_LINES:,} lines. Split or subsample it.", file=path
        )
    return unicodedata.normalize("NFC", text)  # canonically equivalent names must compare equal


def list_content_lines(text: str) -> list[tuple[int, str]]:
    """Return the line number and content of each line that is neither blank nor a `#` comment."""
    return [
        (line_number, line)
        for line_number, line in enumerate(text.split("\n"), 1)
        if line.lstrip()[:1] not in ("", "#")
    ]


def format_excerpt(text: str) -> str:
    """Return `text` quoted on one line and truncated to 40 characters, for an error message."""
    text = text.strip()
    return repr(text if len(text) <= 40 else text[:37] + "...")


def read_blocks(path: FilePath, block_size: int = _BLOCK_SIZE) -> Iterator[bytes]:
    """Yield the content of a plain or gzipped file of any size, in blocks of up to `block_size` bytes."""
    try:
        if Path(path).is_dir():
            raise InputError("this is a directory. Specify a file.", file=path)
        with Path(path).open("rb") as file:
            is_gzipped = file.peek(2).startswith(b"\x1f\x8b")
            stream = gzip.GzipFile(fileobj=file) if is_gzipped else file
            byte_count = 0
            while block := stream.read(block_size):
                byte_count += len(block)
                should_check_ratio = is_gzipped and byte_count > MAX_UNCHECKED_BYTES
                if should_check_ratio and byte_count > MAX_COMPRESSION_RATIO * file.tell():
                    raise InputError(
                        f"the file decompresses to more than {MAX_COMPRESSION_RATIO} times its size, which "
                        "is the limit. If it contains valid data, decompress it first.",
                        file=path,
                    )
                yield block
    except FileNotFoundError:
        raise InputError("there is no such file. Check its name and directory.", file=path) from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError("the gzip file is corrupt or truncated. Copy it again.", file=path) from None
    except OSError as error:
        raise InputError(f"the file cannot be read: {error.strerror}.", file=path) from None


def _read_bytes(path: FilePath) -> bytes:
    blocks = []
    byte_count = 0
    for block in read_blocks(path):
        blocks.append(block)
        byte_count += len(block)
        if byte_count > MAX_BYTES:
            raise InputError(
                f"the file contains more than {MAX_BYTES:,} bytes, which is the limit. "
                "Split or subsample it.",
                file=path,
            )
    return b"".join(blocks)
