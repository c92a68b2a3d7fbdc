"""What a study is, and reading one from its file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from dw2d3d.config.defaults import default_config
from dw2d3d.config.loading import SHIPPED, import_modules
from dw2d3d.config.values import Source, flatten, set_key
from dw2d3d.config.yaml_files import Section, read_yaml
from dw2d3d.errors import UserError

BASELINE = "baseline"
MAX_RUNS = 10_000
OF_THE_STUDY = ("SEED", "OUTPUT_DIR")
_EQUAL_IN_ALL_ARMS = (
    *("DATASETS.", "INPUT.LIDAR.COLUMNS", "MODEL.DEVICE"),
    *("SOLVER.MAX_ITER", "SOLVER.IMS_PER_BATCH", "SOLVER.REFERENCE_WORLD_SIZE"),
)

Settings = Mapping[str, Any]  # config values by dotted key
_NONE: Settings = {}


class Recipe(NamedTuple):
    config: str  # as --config-file takes it
    settings: Settings = _NONE


class Detector(NamedTuple):
    recipe: Recipe
    metric: str | None = None  # by default, the headline metric of its data
    start_from: Recipe | None = None  # a run whose weights all arms and seeds start from


class Study(NamedTuple):
    name: str
    title: str
    detectors: Mapping[str, Detector]
    arms: Mapping[str, Settings]  # all but the baseline, each over MODEL.DW.ENABLED True
    seeds: Sequence[int] = range(5)
    settings: Settings = _NONE
    imports: Sequence[str] = ()
    evaluations: int = 4
    demo: bool = False  # the demo variants, under the settings
    demo_on_top: bool = False  # or over them, so that any study can be tried on generated data


def study_of_config(config: str, weighting: str) -> Study:
    """Make the study that compares one config with itself with DW off."""
    name = Path(config).stem
    detectors = {name.replace("_dw", ""): Detector(Recipe(config))}
    return Study(name, f"{name} against its baseline", detectors, {weighting: {}})


def read_study(file: str | Path, *, importing: bool = False) -> Study:
    """Read a study file, or a shipped one by its name. docs/studies.md has the format.

    With `importing`, its `imports` are loaded first, since they may add config keys that it sets.
    """
    path = _find(Path(file))
    tree = read_yaml(path)
    if not isinstance(tree, Section) or "detectors" not in tree:
        raise UserError(
            f"{path} names no `detectors`. If it is a config, give it as --config-file."
        )
    top = _Entry(path, 1, "the study", tree).fields(
        "title", "seeds", "evaluations", "demo", "imports", "set", "detectors", "arms"
    )
    imports = [_module(entry) for entry in top["imports"].items()] if "imports" in top else []
    import_modules(imports if importing else [])
    readers = {
        "title": lambda entry: str(entry.expect((str, int, float), "text")),
        "seeds": _seeds,
        "evaluations": lambda entry: entry.whole_number(least=1),
        "demo": lambda entry: entry.expect(bool, "true or false"),
        "arms": _arms,
    }
    study = Study(
        name=path.stem,
        title=path.stem,
        detectors={entry.name: _detector(entry) for entry in _named(top["detectors"])},
        arms={"dw": {}},
        settings=_settings(top.get("set")),
        imports=imports,
    )
    return study._replace(**{key: read(top[key]) for key, read in readers.items() if key in top})


class _Entry(NamedTuple):
    """A value in a study file, and where it stands."""

    path: Path
    line: int
    name: str
    value: Any

    def refuse(self, cause: str) -> NoReturn:
        raise UserError(f"{self.path}, line {self.line}: {self.name}: {cause}")

    def expect(self, kind: Any, described: str) -> Any:
        if not isinstance(self.value, kind):
            self.refuse(f"expected {described}, not {self.value!r}")
        return self.value

    def whole_number(self, least: int) -> int:
        if type(self.value) is not int or self.value < least:
            self.refuse(f"expected a whole number from {least} up, not {self.value!r}")
        return self.value

    def items(self) -> list[_Entry]:
        """The items of a list. A lone value counts as a list of one."""
        values = self.value if isinstance(self.value, list) else [self.value]
        return [self._replace(value=value) for value in values]

    def children(self) -> list[_Entry]:
        if self.value is None:
            return []
        section = self.expect(Section, "a mapping")
        return [_Entry(self.path, section.lines[key], key, v) for key, v in section.items()]

    def fields(self, *known: str) -> dict[str, _Entry]:
        fields: dict[str, _Entry] = {}
        for child in self.children():
            if child.name.lower() not in known:
                child.refuse(f"{self.name} has no such key, only {', '.join(known)}")
            if fields.setdefault(child.name.lower(), child) is not child:
                child.refuse("it is given twice")
        return fields


def _find(path: Path) -> Path:
    shipped = {file.stem: file for file in sorted((SHIPPED / "projects/studies").glob("*.yaml"))}
    if path.is_file():
        return path
    if path.stem in shipped and str(path.parent) in (".", "projects/studies"):
        return shipped[path.stem]
    raise UserError(f"there is no study file {path}. The shipped ones are {', '.join(shipped)}.")


def _named(entry: _Entry) -> list[_Entry]:
    """List a mapping's entries. In a list, each item is its own name."""
    if isinstance(entry.value, Section):
        named = entry.children()
    else:
        named = [item._replace(name=item.expect(str, "a name")) for item in entry.items()]
    if not named:
        entry.refuse("it is empty")
    if len({item.name for item in named}) < len(named):
        entry.refuse("a name is given twice")
    return named


def _seeds(entry: _Entry) -> Sequence[int]:
    if not isinstance(entry.value, list):
        if entry.whole_number(least=1) > MAX_RUNS:
            entry.refuse(f"a study has at most {MAX_RUNS:,} runs")
        return range(entry.value)
    seeds = [seed.whole_number(least=0) for seed in entry.items()]
    if not seeds or len(set(seeds)) < len(seeds):
        entry.refuse("expected a count, or a list of different seeds")
    return seeds


def _module(entry: _Entry) -> str:
    name = entry.expect(str, "a .py file or a module's name")
    beside = entry.path.parent / Path(name if name.endswith(".py") else f"{name}.py").expanduser()
    return str(beside.resolve()) if beside.is_file() else name


def _detector(entry: _Entry) -> Detector:
    if not isinstance(entry.value, Section):
        return Detector(_recipe(entry))
    fields = entry.fields("config", "set", "metric", "start_from")
    metric, start = fields.get("metric"), fields.get("start_from")
    return Detector(
        _recipe(entry, "metric", "start_from"),
        metric.expect(str, "a key of results.json") if metric else None,
        _recipe(start) if start else None,
    )


def _recipe(entry: _Entry, *other_fields: str) -> Recipe:
    is_mapping = isinstance(entry.value, Section)
    fields = entry.fields("config", "set", *other_fields) if is_mapping else {"config": entry}
    if "config" not in fields:
        entry.refuse("it names no `config`")
    config = fields["config"].expect(str, "a config file or a shipped config's name")
    beside = entry.path.parent / Path(config).expanduser()
    return Recipe(str(beside) if beside.is_file() else config, _settings(fields.get("set")))


def _arms(entry: _Entry) -> dict[str, Settings]:
    arms: dict[str, Settings] = {}
    for arm in _named(entry):
        if arm.name.lower() == BASELINE:
            if arm.value not in (None, {}, arm.name):
                arm.refuse("this arm is always the config with DW off, and takes no settings")
        elif isinstance(arm.value, str):
            arms[arm.name] = {"MODEL.DW.WEIGHTING": arm.value}
        elif arm.value is None:
            arm.refuse("give a weighting's name or config keys; {} is the config's own DW")
        else:
            arms[arm.name] = _settings(arm, fixed=_EQUAL_IN_ALL_ARMS)
    if not arms:
        entry.refuse("there is no arm to set against the baseline")
    return arms


def _settings(entry: _Entry | None, fixed: tuple[str, ...] = ()) -> Settings:
    """Read nested or dotted config keys, and refuse any that starts as one of `fixed` does."""
    children = entry.children() if entry else []
    settings: dict[str, Any] = {}
    trial = default_config()
    for child in children:
        for key, value in flatten({child.name: child.value}):
            if key in settings:
                child.refuse(f"{key} is given twice")
            if key in OF_THE_STUDY:
                child.refuse("the study sets it for each run")
            if key.startswith(fixed):
                child.refuse(f"all arms get the same {key}, so set it for the detector")
            try:
                set_key(trial, key, value, Source.FILE)
            except UserError as error:
                raise UserError(f"{child.path}, line {child.line}: {error}") from None
            settings[key] = value
    return settings
