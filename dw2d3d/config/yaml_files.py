"""Reading YAML safely, with errors that name the line."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from dw2d3d.errors import UserError
from dw2d3d.structures.limits import Limit
from dw2d3d.structures.text import MAX_NESTING, decode

# Both count an alias as all that it stands for.
_CHARACTERS = Limit(1_000_000, "characters")
_VALUES = Limit(100_000, "keys and values")
# libyaml is ten times as quick, and takes a tab between a key and its value.
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TextLoader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Section(dict[str, Any]):
    """A mapping whose keys are text as it was typed, each with its line."""

    lines: dict[str, int]


def read_yaml(path: Path) -> Any:
    Limit(_CHARACTERS.most, "bytes").check(path.stat().st_size, path)
    return parse_yaml(decode(path.read_bytes(), path), path)


def parse_yaml(text: str, source: object, *, as_text: bool = False) -> Any:
    """Parse it, with `Section`s for mappings; or with `as_text`, dicts and only text scalars."""
    try:
        _check_size(text, source)
        return yaml.load(text, _TextLoader if as_text else _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        is_code = isinstance(error, yaml.constructor.ConstructorError)
        hint = ". Configs cannot run Python: write the values out." * is_code
        if isinstance(error, yaml.scanner.ScannerError):  # often a tab or a no-break space
            hint = "".join(f", in {shown[:80]!r}" for shown in text.splitlines()[line - 1 : line])
        raise UserError(f"{source}, line {line}: {error.problem}{hint}") from None
    except UserError:
        raise
    except (yaml.YAMLError, ValueError, LookupError, TypeError) as error:  # as `!!int a` raises
        raise UserError(f"{source}: {error}") from None


def _check_size(text: str, source: object) -> None:
    """Refuse a document that is too large or deep, from the parser's events alone."""
    values = characters = 0
    anchors: dict[str, tuple[int, int, int]] = {}  # the values, characters and levels of each
    starts: list[tuple[str, int, int]] = []  # each open collection's anchor, and the counts there
    heights = [0]  # the levels seen so far in the document, and in each open collection
    for event in yaml.parse(text, _SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            starts.append((event.anchor, values, characters))
            anchors[event.anchor] = 0, 0, MAX_NESTING  # an alias within it would never end
            heights.append(0)
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, *before), height = starts.pop(), heights.pop() + 1
            anchors[anchor] = values - before[0], characters - before[1], height
            heights[-1] = max(heights[-1], height)
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.ScalarEvent):
                anchors[event.anchor] = 1, len(event.value), 0
            count, length, height = anchors.get(event.anchor, (0, 0, 0))
            values, characters = values + count, characters + length
            heights[-1] = max(heights[-1], height)
        place = f"{source}, line {event.start_mark.line + 1}"
        if len(starts) + heights[-1] > MAX_NESTING:
            raise UserError(f"{place}: nested deeper than the limit of {MAX_NESTING} levels")
        _VALUES.check(values, f"{place}, with aliases written out")
        _CHARACTERS.check(characters, f"{place}, with aliases written out")


class _Loader(_SafeLoader):
    def construct_section(self, node: yaml.MappingNode) -> Section:
        seen: dict[str, int] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(
                    problem="a key must be text", problem_mark=key.start_mark
                )
            if key.value in seen:  # PyYAML would keep the last, and lose the first unseen
                problem = f"{key.value} is already on line {seen[key.value]}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen[key.value] = key.start_mark.line + 1
        self.flatten_mapping(node)  # `<<: *anchor`
        section = Section((key.value, self.construct_object(v, deep=True)) for key, v in node.value)
        section.lines = {key.value: key.start_mark.line + 1 for key, _ in node.value}
        return section

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        """12:30 stays text. PyYAML would read it in base 60, and a long one for minutes."""
        if ":" in node.value:
            return node.value
        return _SafeLoader.yaml_constructors[node.tag](self, node)


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.construct_section)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)  # a name, here
