"""Reading PASCAL VOC's XML files, in its own layout or beside their images."""

from __future__ import annotations

import math
import re
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree.ElementTree import Element

from detectron2.structures import BoxMode

from dw2d3d.data.dataset import Dataset, Format, Request, plain_evaluator, register_format
from dw2d3d.data.formats.boxes_2d import Objects2D, check_boxes, upright_hull
from dw2d3d.data.io.files import Layout, blaming, files_by_stem, first_few, note_unread
from dw2d3d.data.io.images import IMAGE_SUFFIXES, check_image
from dw2d3d.errors import MissingData, UserError
from dw2d3d.evaluation.voc import VocEvaluator
from dw2d3d.structures import Frame, Sensors, limits
from dw2d3d.structures.text import decode, read_split

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")
_LAYOUT = Layout("""FOLDER/
  ImageSets/Main/{train,val}.txt   frame names, one to a line
  Annotations/NAME.xml
  JPEGImages/NAME.jpg
or NAME.xml beside NAME.jpg, in FOLDER or in FOLDER/SPLIT""")


def read_voc(request: Request) -> Dataset:
    """Read a split. Its annotations also say whether they are "difficult"."""
    root, split = request[:2]
    is_flat = not (_LAYOUT.existing(root) / "Annotations").is_dir()
    if is_flat:
        label_folder = image_folder = _LAYOUT.existing(root / (split or ""))
    else:
        label_folder, image_folder = root / "Annotations", _LAYOUT.existing(root / "JPEGImages")
    labels = files_by_stem(label_folder, [".xml"])
    images = files_by_stem(image_folder, IMAGE_SUFFIXES)
    names = list(labels)
    if not names:
        raise MissingData(label_folder / "*.xml", _LAYOUT)
    if split is not None and not is_flat:
        names = read_split(_LAYOUT.existing(root / "ImageSets" / "Main" / f"{split}.txt"), labels)
    frames, faults, objects = [], list[str](), []
    for name in names:
        path = labels.get(name) or _LAYOUT.existing(label_folder / f"{name}.xml")
        tree = _parse(path)
        # Files are often renamed after labelling, so the name inside comes second.
        image = images.get(name) or images.get(PureWindowsPath(_text(tree, "filename")).stem)
        if image is None:
            raise MissingData(image_folder / f"{name}.jpg", _LAYOUT)
        objects.append(_objects(path, tree, image, faults))
        frames.append(Frame(name, str(image), labels=objects[-1].labels(path)))
    if faults:
        raise UserError(first_few(faults, "\n"))
    if is_flat or split is None:  # otherwise a list has chosen the frames
        read = {*labels.values(), *(Path(frame.file) for frame in frames)}
        there = {*label_folder.iterdir(), *image_folder.iterdir()}
        note_unread(there - read, "being no XML file, nor the image of one")
    check_boxes(objects)
    return Dataset.of(frames, first_id=1)


def _parse(path: Path) -> Element:
    from defusedxml.ElementTree import fromstring  # it refuses entities, and so fetches nothing

    limits.TEXT_BYTES.check(path.stat().st_size, path)
    with blaming(path, "XML"):
        content = path.read_bytes()
        declared = _DECLARED.match(content)  # expat itself knows no Chinese or Japanese encoding
        tree = fromstring(decode(content, path, declared[1].decode() if declared else "").lstrip())
    for element in tree.iter():
        element.tag = element.tag.rpartition("}")[2].lower()  # without a namespace
    if tree.tag != "annotation":
        raise UserError(f"{path}: expected VOC's <annotation>, found <{tree.tag}>")
    return tree


def _objects(path: Path, tree: Element, image: Path, faults: list[str]) -> Objects2D:
    """Read a file's objects, and add a message to `faults` for each part that cannot be read."""
    objects, elements = Objects2D(), tree.findall("object")
    limits.BOXES_2D.check(len(elements), path)
    try:
        height, width = (_number(tree, f"size/{side}", missing="0") for side in ("height", "width"))
        if height and width:
            check_image(image, (height, width), decode=False)
    except ValueError as error:
        faults.append(f"{path}, <size>: {error}")
    for number, element in enumerate(elements, 1):
        place = f"{path}, object {number}"
        try:
            objects.add(*_annotation(element), place)
        except ValueError as error:
            faults.append(f"{place}: {error}")
    return objects


def _annotation(element: Element) -> tuple[dict[str, Any] | None, str]:
    """The object, if it has a place in the image; and what is wrong with its box, if anything."""
    name, difficult = _text(element, "name"), _text(element, "difficult")
    if not name:
        raise ValueError("<name> is missing")
    if difficult.lower() not in _FLAGS:
        raise ValueError(f"<difficult> must be 0 or 1, not {difficult!r}")
    if not any((side.text or "").strip() for side in element.findall("bndbox/*")):
        return None, "<bndbox> is missing or empty (left out)"
    x1, y1, x2, y2 = (_number(element, f"bndbox/{x}") for x in ("xmin", "ymin", "xmax", "ymax"))
    result: dict[str, Any] = {"category": name, "difficult": _FLAGS[difficult.lower()]}
    fault = "xmax and ymax must be the far corner (drawn backwards)" * (x2 < x1 or y2 < y1)
    (x1, x2), (y1, y2) = sorted((x1, x2)), sorted((y1, y2))
    x1, y1 = x1 - 1, y1 - 1  # VOC numbers pixels from 1, and a box includes both of its ends
    if degrees := _number(element, "attributes/attribute[name='rotation']/value", missing="0"):
        x1, y1, width, height = upright_hull([x1, y1, x2 - x1, y2 - y1], degrees)  # of CVAT's
        x2, y2 = x1 + width, y1 + height
    return {**result, "bbox": [x1, y1, x2, y2], "bbox_mode": BoxMode.XYXY_ABS}, fault


def _text(element: Element, tag: str) -> str:
    return " ".join(element.findtext(tag, "").split())


def _number(element: Element, tag: str, missing: str = "") -> float:
    text = _text(element, tag) or missing
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{tag} must be a number, not {text!r}")
    return number


_EVALUATOR = partial(plain_evaluator, VocEvaluator)
register_format(Format("voc", Sensors.IMAGE, read_voc, _LAYOUT, evaluator_2d=_EVALUATOR))
