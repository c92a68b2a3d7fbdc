"""From a user's YAML file, overrides and modules to a config."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from dw2d3d.config.checks import check_config
from dw2d3d.config.defaults import default_config
from dw2d3d.config.keys import DEMOS
from dw2d3d.config.values import Source, flatten, get_key, set_key, split_class
from dw2d3d.config.yaml_files import read_yaml
from dw2d3d.errors import UserError
from dw2d3d.structures.limits import Limit

# configs/ and projects/ are inside an installed package, and beside it in a clone.
_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent
_FILES = Limit(100, "_BASE_ files")  # each counts as often as it is named


def load_config(file: str | Path, overrides: Sequence[str] = (), *, demo: bool = False) -> CfgNode:
    """The defaults, then a file or a shipped config's name, its demo, and KEY VALUE pairs."""
    path = _find(Path(file))
    cfg = default_config()
    cfg.OUTPUT_DIR = f"output/{path.stem}"
    _merge_file(cfg, path)
    if demo:
        lay_demo_over(cfg)
        cfg.OUTPUT_DIR += "_demo"
    apply_overrides(cfg, overrides)
    return cfg


def lay_demo_over(cfg: CfgNode) -> None:
    """Give it generated data, a small model and a short schedule."""
    if cfg.MODEL.META_ARCHITECTURE not in DEMOS:
        raise UserError(f"{cfg.MODEL.META_ARCHITECTURE} has no demo")
    chosen = {key: get_key(cfg, split_class(key)[0]) for key in cfg.DATASETS.KEEP}
    _merge_file(cfg, DEMOS[cfg.MODEL.META_ARCHITECTURE])
    stay = [key for key, value in chosen.items() if get_key(cfg, split_class(key)[0]) == value]
    cfg.DATASETS.KEEP = tuple(stay)


def apply_overrides(
    cfg: CfgNode, overrides: Sequence[str], source: Source = Source.OVERRIDE
) -> None:
    """Set KEY VALUE pairs, and check the config that results."""
    if len(overrides) % 2:
        raise UserError(f"overrides are KEY VALUE pairs, but found: {' '.join(overrides)}")
    for key, value in zip(overrides[::2], overrides[1::2]):
        set_key(cfg, key, value, source)
    check_config(cfg)


def _find(path: Path) -> Path:
    if path.is_file():
        return path
    shipped = {
        file.stem: file
        for folder in ("configs", "projects")
        for file in sorted((SHIPPED / folder).glob("*.yaml"))
    }
    if (SHIPPED / "configs" / path).is_file():
        return SHIPPED / "configs" / path
    name = path.name.removesuffix(".yaml")
    if name in shipped and str(path.parent) in (".", shipped[name].parent.name):
        return shipped[name]
    raise UserError(f"there is no config file {path}. The shipped ones are {', '.join(shipped)}.")


def _merge_file(cfg: CfgNode, path: Path) -> None:
    """Like Detectron2's `merge_from_file`, but it runs no code and takes mappings by class."""
    for file, tree in _with_bases(path, (), count(1)):
        values = dict(flatten(tree))
        source = Source.RECIPE if _is_recipe(file) else Source.FILE
        if "DATASETS.DERIVED" in values:  # a run's config.yaml, which says itself what was chosen
            source = Source.SAVED
        try:
            for key in sorted(values, key=lambda key: key != "DATASETS.KEEP"):  # the rest add to it
                set_key(cfg, key, values[key], source)
        except UserError as error:
            raise UserError(f"{file}: {error}") from None


def _with_bases(
    path: Path, children: tuple[Path, ...], numbers: Iterator[int]
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each file and its keys, in the order in which they are laid over one another."""
    if path.resolve() in children:
        raise UserError(f"{path} is its own _BASE_")
    _FILES.check(next(numbers), children[0] if children else path)
    tree = read_yaml(path)
    if not isinstance(tree, dict):
        raise UserError(f"{path} holds no config keys")
    bases = tree.pop("_BASE_", [])
    for base in bases if isinstance(bases, list) else [bases]:
        base = path.parent / Path(str(base)).expanduser()
        if not base.is_file():
            raise UserError(f"{path}: its _BASE_, {base}, is missing")
        yield from _with_bases(base, (*children, path.resolve()), numbers)
    yield path, tree


def _is_recipe(path: Path) -> bool:
    """Whether it is a shipped config. Users keep their own files in projects/ too."""
    path, root = path.resolve(), SHIPPED.resolve()
    is_project = path.parent == root / "projects" and path.stem.endswith(("_dw", "_dw_small"))
    return is_project or root / "configs" in path.parents or path in DEMOS.values()


def import_modules(modules: Iterable[str]) -> None:
    """Import the modules, or .py files, in which a user registers detectors, formats and so on."""
    for module in modules:
        if not module.endswith(".py"):
            if not all(part.isidentifier() for part in module.split(".")):
                raise UserError(f"cannot import {module!r}: expected a .py file or a module's name")
            try:
                import_module(module)
            except ModuleNotFoundError as error:
                raise UserError(f"cannot import {module}: {error}") from None
            continue
        path = Path(module).expanduser().resolve()
        if not path.is_file():
            raise UserError(f"cannot import {module}: the file is missing")
        if str(path.parent) not in sys.path:  # so that it can import its neighbours too
            sys.path.append(str(path.parent))
        found = getattr(import_module(path.stem), "__file__", None)
        if not found or Path(found).resolve() != path:
            raise UserError(f"rename {module}: another module is called {path.stem} already")
