"""The settings in the Python text of an OpenMMLab config, which is parsed and never run."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from dw2d3d.config.values import flatten

Settings = dict[str, Any]

_WANTED = re.compile(r"model\.|(train|test)_pipeline\.|class_names$")
# Where releases differ, each setting gets one name.
_NAMES = [
    (r"^(?:data\.)?(train|test)(_dataloader)?(\.dataset)*\.pipeline", r"\1_pipeline"),
    (r"\.(MultiScaleFlipAug3D|RandomResize|Resize)\.(img_)?scale$", ".Resize.scale"),
    (r"^test_pipeline\.Normalize\.to_rgb", "model.data_preprocessor.bgr_to_rgb"),
    (r"^test_pipeline\.Normalize", "model.data_preprocessor"),
    (r"^test_pipeline\.Pad\.size_divisor", "model.data_preprocessor.pad_size_divisor"),
    (r"^model\.data_preprocessor\.voxel_layer", "model.voxel_layer"),
    (r"^model\.anchor_generator", "model.prior_generator"),
]


def read_settings(text: Any) -> Settings:
    """The model's settings by dotted name, class_names, and the pipelines' steps by their type.

    Examples are backbone.depth and test_pipeline.Resize.scale. Empty unless there is a model.
    """
    try:
        tree = {
            statement.targets[0].id: _value(statement.value)
            for statement in ast.parse(text).body
            if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)
        }
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        return {}
    entries = list(flatten(tree))
    # A data loader's pipeline is the one that ran, so its steps come last.
    for name, value in sorted(entries, key=lambda entry: "." in entry[0]):
        if name.endswith("pipeline"):
            entries += flatten(dict(_steps(value)), f"{name}.")
    settings = {}
    for name, value in entries:
        for pattern, replacement in _NAMES:
            name = re.sub(pattern, replacement, name)
        if _WANTED.match(name):
            settings[name.removeprefix("model.")] = _short(value) if name[-5:] == ".type" else value
    return settings if "type" in settings else {}


def _value(node: ast.expr) -> Any:
    """What would need running stays text, and so equals no value that we accept."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict":
        tree = {word.arg: _value(word.value) for word in node.keywords}
        return _value(node.args[0]) if node.args else tree
    if isinstance(node, (ast.List, ast.Tuple)):
        return [_value(item) for item in node.elts]
    try:
        return ast.literal_eval(node)
    except ValueError:
        return ast.unparse(node)


def _steps(pipeline: Any) -> Iterator[tuple[str, Any]]:
    for step in pipeline if isinstance(pipeline, list) else []:
        if isinstance(step, dict):
            yield _short(step.pop("type", None)), step
            yield from _steps(step.get("transforms"))


def _short(kind: Any) -> str:
    """A type without its library or module."""
    return str(kind).rpartition(".")[2]
