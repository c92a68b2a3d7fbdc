"""PCL's .pcd files. pypcd4 reads the points, but takes only a complete header of version 0.7."""

from __future__ import annotations

import io
import re
from pathlib import Path
from typing import Any

from dw2d3d.errors import UserError
from dw2d3d.structures import limits

_DATA_LINE = re.compile(rb"^[ \t]*DATA[ \t]+(\w+)[ \t]*(?:\r?\n|\r|\Z)", re.MULTILINE | re.I)


def count_pcd_points(path: Path, header: bytes) -> int:
    entries = _entries(path, header)[0]
    if "POINTS" in entries:
        return int(entries["POINTS"][0])
    if "WIDTH" not in entries:
        raise UserError(f"{path}: its header has no line `POINTS N`")
    return int(entries["WIDTH"][0]) * int(entries.get("HEIGHT", "1")[0])


def read_pcd(path: Path, content: bytes) -> dict[str, Any]:
    """Each field that has one number to a point."""
    from pypcd4 import PointCloud  # slow to import

    entries, start = _entries(path, content)
    names = entries.get("FIELDS") or entries.get("COLUMNS", [])
    # What a header leaves out is one float32 to a field, as in PCL.
    layout = {"SIZE": "4", "TYPE": "F", "COUNT": "1"}
    rows = {key: entries.get(key, [usual] * len(names)) for key, usual in layout.items()}
    for key, row in rows.items():
        if len(row) != len(names):
            raise UserError(f"{path}: its header has {len(names)} FIELDS, but {len(row)} of {key}")
    limits.POINT_FIELDS.check(sum(abs(int(count)) for count in rows["COUNT"]), path)
    if entries["DATA"] == ["ascii"]:  # text may have more digits than its type
        rows.update(SIZE=["8"] * len(names), TYPE=["F"] * len(names))
    rows["FIELDS"] = [f"f{number}" for number in range(len(names))]  # padding repeats its name
    present = [number for number, count in enumerate(rows["COUNT"]) if int(count)]
    lines = [f"{key} {' '.join(row[number] for number in present)}" for key, row in rows.items()]
    count = count_pcd_points(path, content)
    lines += [f"WIDTH {count}", f"POINTS {count}", f"DATA {entries['DATA'][0]}", ""]
    file: Any = io.BytesIO("\n".join(lines).encode() + content[start:])
    table = PointCloud.from_fileobj(file).pc_data
    fields = zip(names, rows["FIELDS"], rows["COUNT"])
    return {name: table[field] for name, field, count in fields if int(count) == 1}


def _entries(path: Path, content: bytes) -> tuple[dict[str, list[str]], int]:
    """The header's words by the first of their line, and where the points start."""
    if not (data := _DATA_LINE.search(content)):
        raise UserError(f"{path}: its header has no line `DATA ascii` or `DATA binary`")
    lines = map(str.split, content[: data.start()].decode(errors="replace").splitlines())
    entries = {words[0].upper(): words[1:] for words in lines if words}
    return {**entries, "DATA": [data[1].decode().lower()]}, data.end()
