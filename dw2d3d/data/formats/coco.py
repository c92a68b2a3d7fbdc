"""Reading COCO's annotation files."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from detectron2.structures import BoxMode
from pycocotools.mask import frPyObjects, toBbox

from dw2d3d.data.dataset import Dataset, Format, Request, register_format
from dw2d3d.data.formats.boxes_2d import Objects2D, check_boxes, upright_hull
from dw2d3d.data.formats.coco_folders import NAME_THE_FOLDER, image_paths
from dw2d3d.data.io.files import first_few
from dw2d3d.errors import MissingData, UserError
from dw2d3d.structures import Frame, Sensors
from dw2d3d.structures.text import parse_json, plain_name

_LAYOUT = f"""coco/
  annotations/instances_{{train,val}}2017.json
  {{train,val}}2017/*.jpg
or, for coco:FILE.json, images beside the file or in a folder named as its split.
{NAME_THE_FOLDER}, if they are elsewhere"""
_MALFORMED = (ValueError, TypeError, AttributeError, OverflowError, LookupError)


def read_coco(request: Request, image_root: Path | None = None) -> Dataset:
    """Read an annotation file, given as such or as a folder and the name of a split.

    What follows a file's name, as the split or after a colon in the path, is the images' folder.
    """
    path, named_root = _file_and_image_root(request.path, request.split)
    coco = parse_json(path.read_bytes(), path)
    if not isinstance(coco, dict) or not coco.get("images") or not coco.get("categories"):
        raise UserError(f"{path}: a COCO annotation file needs 'images' and 'categories'")
    names: dict[int, str] = {}
    images: dict[Any, tuple[str, tuple[int, int]]] = {}  # each one's file name and size
    objects: dict[Any, Objects2D] = defaultdict(Objects2D)
    used: set[int] = set()

    def add_category(category: dict[str, Any], _: str) -> None:
        name = "" if category["name"] is None else str(category["name"]).strip("\0").strip()
        if not name:
            raise ValueError("the name is empty")
        _add(names, int(category["id"]), name)

    def add_image(image: dict[str, Any], _: str) -> None:
        size = int(image.get("height") or 0), int(image.get("width") or 0)
        _add(images, _image_id(image["id"]), (image["file_name"].replace("\\", "/"), size))

    def add_annotation(annotation: dict[str, Any], place: str) -> None:
        image, category = _image_id(annotation["image_id"]), int(annotation["category_id"])
        if image not in images:
            raise ValueError(f"no image has id {image!r}")
        if category not in names:
            raise ValueError(f"no category has id {category!r}")
        result, fault = _annotation(annotation, names[category])
        objects[image].add(result, fault, place)
        if result:
            used.add(category)

    _for_each(path, coco, "categories", add_category)
    _for_each(path, coco, "images", add_image)
    _for_each(path, coco, "annotations", add_annotation)
    frames = []
    files = image_paths(path, [file for file, _ in images.values()], image_root or named_root)
    for (number, (_, size)), file in zip(images.items(), files):
        if not file.is_file():
            raise MissingData(file, _LAYOUT)
        frames.append(Frame(number, str(file), size, labels=objects[number].labels()))
    check_boxes(objects.values())
    return Dataset(frames, *_classes(path, names, used), labelled="annotations" in coco)


def _classes(
    path: Path, names: dict[int, str], used: Collection[int]
) -> tuple[list[str], dict[str, int]]:
    """The classes, and each name's id. Of several spellings, only one may have boxes."""
    spellings = defaultdict(list)
    for number, name in sorted(names.items()):
        spellings[plain_name(name)].append(number)
    ids, classes = {name: number for number, name in sorted(names.items())}, set()
    for numbers in spellings.values():
        *others, chosen = [number for number in numbers if number in used] or numbers[:1]
        if other := [number for number in others if names[number] != names[chosen]]:
            raise UserError(
                f"{path}: category {other[0]} is {names[other[0]]!r}, and category {chosen} is "
                f"{names[chosen]!r}. Use one spelling to make them one class, or rename one."
            )
        ids[names[chosen]] = chosen
        classes.add(names[chosen])
    return [name for name in ids if name in classes], ids


def _image_id(value: Any) -> Any:
    """7, 7.0 and "7" are one image. Any other text, such as "007", stays as it is."""
    return int(float(value)) if re.fullmatch(r"(0|[1-9]\d{0,14})(\.0)?", str(value)) else value


def _annotation(annotation: dict[str, Any], category: str) -> tuple[dict[str, Any] | None, str]:
    """The object, if it has a place in the image; and what is wrong with its box, if anything."""
    stated: Any = annotation.get("bbox")
    extras, fault = _outline_and_keypoints(annotation), ""
    # Tools write [], null, four nulls or four NaNs for an object that has no box.
    is_blank = all(value is None or value != value for value in stated or ())
    box = [float(value) for value in (_box_of(extras.get("segmentation")) if is_blank else stated)]
    wrong = "bbox must be left, top, width, height, not {}{}".format
    if not box:
        return None, wrong(stated, " (left out)")
    if len(box) != 4 or not math.isfinite(sum(box)):
        raise ValueError(wrong(stated, ""))
    if min(box[2:]) < 0:
        fault = wrong(stated, " (drawn backwards)")
    area = abs(float(annotation.get("area") or box[2] * box[3]))
    if not area < math.inf:
        raise ValueError(f"area must be finite, not {annotation.get('area')}")
    # CVAT gives a rectangle as it is before its rotation. An outline's box is a hull already.
    attributes = None if "segmentation" in extras else annotation.get("attributes")
    degrees = float(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0
    box = upright_hull(box, degrees) if degrees or fault else box
    result: dict[str, Any] = {"category": category, "bbox": box, "bbox_mode": BoxMode.XYWH_ABS}
    result.update(iscrowd=int(annotation.get("iscrowd") or 0), area=area, **extras)
    return result, fault


def _outline_and_keypoints(annotation: dict[str, Any]) -> dict[str, Any]:
    """Keep those that are well formed. A model that needs a missing one reports it later."""
    extras: dict[str, Any] = {}
    with suppress(*_MALFORMED):
        outline: Any = annotation.get("segmentation")
        if isinstance(outline, list):
            polygons = outline if isinstance(outline[0], list) else [outline]
            outline = [x for x in polygons if len(x) >= 6 and len(x) % 2 == 0]
            outline = [x for x in outline if math.isfinite(sum(x))]
        elif isinstance(outline["counts"], list):  # Detectron2 reads only compressed runs
            outline = frPyObjects(outline, *outline["size"])
        if outline:
            extras["segmentation"] = outline
    with suppress(*_MALFORMED):
        if keypoints := annotation.get("keypoints"):
            # COCO numbers pixels, and Detectron2 measures to their centres.
            extras["keypoints"] = [v if i % 3 == 2 else v + 0.5 for i, v in enumerate(keypoints)]
    return extras


def _box_of(outline: Any) -> list[float]:
    if not isinstance(outline, list):
        return list(toBbox(outline)) if outline else []
    x, y = ([value for polygon in outline for value in polygon[axis::2]] for axis in (0, 1))
    return [min(x), min(y), max(x) - min(x), max(y) - min(y)]


def _for_each(
    path: Path, coco: dict[str, Any], section: str, add: Callable[[Any, str], None]
) -> None:
    """Call `add` with each entry and its place, and then raise all their faults as one."""
    entries, faults = coco.get(section) or [], []
    if not isinstance(entries, list):
        raise UserError(f"{path}: '{section}' must be a list")
    for position, entry in enumerate(entries):
        place = f"{path}, {section}[{position}]"
        try:
            add(entry, place)
        except _MALFORMED as error:
            faults.append(f"{place}: {error}{' is missing' * isinstance(error, KeyError)}")
    if faults:
        raise UserError(first_few(faults, "\n"))


def _add(entries: dict[Any, Any], key: Any, value: Any) -> None:
    if key in entries:
        raise ValueError(f"id {key!r} is used twice")
    entries[key] = value


def _file_and_image_root(path: Path, split: str | None) -> tuple[Path, Path | None]:
    if not path.exists() and (parts := re.fullmatch(r"(?i)(.*\.json):(.+)", str(path))):
        path, split = Path(parts[1]), parts[2]
        if not path.exists():
            raise MissingData(path, _LAYOUT)
    if not path.is_file():
        return _annotation_file(path, split), None
    if not split:
        return path, None
    options = [
        base / Path(split).expanduser() for base in (Path(), path.parent, path.parent / "..")
    ]
    if not (found := [option for option in options if option.is_dir()]):
        raise UserError(f"{path}: its image folder, {split}, is missing")
    return path, found[0]


def _annotation_file(path: Path, split: str | None) -> Path:
    if split is None:
        if path.is_dir():
            raise UserError(f"{path} is a folder: write coco:FILE.json or coco:FOLDER:SPLIT")
        raise MissingData(path, _LAYOUT)
    options = [
        path / "annotations" / f"instances_{split}.json",
        path / f"{split}.json",
        path / split / "_annotations.coco.json",
    ]
    found = [option for option in options if option.is_file()]
    if len(found) > 1:
        raise UserError(f"both {found[0]} and {found[1]} exist: name one, as coco:FILE.json")
    if not found:
        raise MissingData(options[0], _LAYOUT)
    return found[0]


register_format(Format("coco", Sensors.IMAGE, read_coco, _LAYOUT))
