"""Lines and numbers of the text files that data sets come in, with errors that say where."""

from __future__ import annotations

import codecs
import json
import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from dw2d3d.errors import UserError
from dw2d3d.structures import limits

MAX_NESTING = 50  # of lists and mappings, in JSON and YAML

_STEPS = dict(zip(b"[{]}", (1, 1, -1, -1)))
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[{]}"'))


def decode(content: bytes, source: object, encoding: str = "") -> str:
    """Decode a file: with no `encoding`, as UTF-8 unless a byte order mark says UTF-16."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = encoding or ("UTF-16" if is_utf16 else "UTF-8")
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise UserError(f"{source}, line {line}: not {encoding} text") from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    limits.TEXT_BYTES.check(path.stat().st_size, path)
    lines = map(str.strip, re.split(r"\r\n?|\n", decode(path.read_bytes(), path, "UTF-8")))
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def parse_json(content: bytes, source: object) -> Any:
    text = decode(content, source)
    if any(depth > MAX_NESTING for depth in accumulate(map(_STEPS.__getitem__, _brackets(text)))):
        raise UserError(f"{source}: nested deeper than the limit of {MAX_NESTING} levels")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{source}, line {error.lineno}: not JSON: {error.msg}") from None
    except ValueError as error:  # a number with thousands of digits
        raise UserError(f"{source}: {error}") from None


def _brackets(text: str) -> bytes:
    """Find the brackets outside JSON's strings, much faster than parsing would."""
    marks = text.encode("ascii", "ignore").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = marks.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    return b"".join(marks.split(b'"')[::2])


def plain_name(name: str) -> str:
    """Normalise a class's name, so that `Fire_truck` and `fire truck` become the same."""
    return re.sub(
        r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", unicodedata.normalize("NFC", name).casefold()
    )


def parse_numbers(words: Sequence[str], path: Path, line: int) -> list[float]:
    """Parse finite numbers. The error names the first word that is not one."""
    numbers = []
    for word in words:
        try:
            number = float(word)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise UserError(f"{path}, line {line}: expected a finite number, found {word!r}")
        numbers.append(number)
    return numbers


def read_split(path: Path, frames: Collection[str] = ()) -> list[str]:
    """The frame names in a split file, one to a line. Only known `frames` may hold a space."""
    lines: dict[str, int] = {}
    for number, name in read_lines(path):
        if (len(name.split()) > 1 and name not in frames) or Path(name).name != name:
            raise UserError(f"{path}, line {number}: expected one frame name, found {name!r}")
        if name in lines:
            raise UserError(f"{path}, line {number}: {name} is already on line {lines[name]}")
        lines[name] = number
    if not lines:
        raise UserError(f"{path} lists no frames")
    return list(lines)
