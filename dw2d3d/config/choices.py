"""Telling what the user chose from what a recipe has for KITTI."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from detectron2.config import CfgNode

from dw2d3d.config.defaults import default_config
from dw2d3d.config.keys import DEMOS, PER_CLASS_KEYS
from dw2d3d.config.loading import SHIPPED, load_config
from dw2d3d.config.values import Source, flatten, get_key, set_key
from dw2d3d.structures.classes import OTHERS


class Choices:
    """A value is the user's if DATASETS.KEEP names it, or it is not that of the shipped recipe.

    Args:
        replacing: whether the recipe's values give way. Otherwise, only the classes that a mapping
            leaves out are open.

    Attributes:
        settled: the keys that have been given a value here, in order.
    """

    def __init__(self, cfg: CfgNode, *, replacing: bool) -> None:
        self.cfg, self.replacing, self.recipe = cfg, replacing, _nearest_recipe(cfg)
        self.settled: list[str] = []

    def is_open(self, key: str) -> bool:
        return self._gives_way(key) and get_key(self.cfg, key) == get_key(self.recipe, key)

    def settle(self, key: str, value: Any, source: Source = Source.DATA) -> None:
        """Set what is open of a key. For one that is given by class, so may `value` be."""
        if key in PER_CLASS_KEYS:
            classes = self.cfg.DATASETS.CLASSES
            chosen = {name: self.chosen(key, name) for name in classes}
            if None not in chosen.values():
                return
            value = {name: entry(value, name) if x is None else x for name, x in chosen.items()}
        elif not self.is_open(key):
            return
        set_key(self.cfg, key, value, source)
        self.settled.append(key)

    def unused_entries(self) -> list[str]:
        """The user's entries for classes that the run does not have."""
        return [
            f"{key}.{name}"
            for key in PER_CLASS_KEYS
            if isinstance(setting := get_key(self.cfg, key), Mapping)
            for name in setting
            if name not in (*self.cfg.DATASETS.CLASSES, OTHERS)
            and setting[name] != entry(get_key(self.recipe, key), name)
        ]

    def _gives_way(self, key: str) -> bool:
        return self.replacing and key not in self.cfg.DATASETS.KEEP

    def chosen(self, key: str, name: str) -> Any:
        """The user's value for a class, or None."""
        own, shipped = get_key(self.cfg, key), get_key(self.recipe, key)
        shipped_names = shipped.keys() if isinstance(shipped, Mapping) else {OTHERS}
        # A single entry joins the recipe's. Any other change has replaced them all.
        is_recipes = own == shipped or (isinstance(own, Mapping) and own.keys() >= shipped_names)
        is_open = self._gives_way(key) and self._gives_way(f"{key}.{name}") and is_recipes
        return None if is_open and entry(own, name) == entry(shipped, name) else entry(own, name)


def entry(setting: Any, name: str) -> Any:
    """A class's value in a setting that may be a mapping, or None."""
    return setting.get(name, setting.get(OTHERS)) if isinstance(setting, Mapping) else setting


def _nearest_recipe(cfg: CfgNode) -> CfgNode:
    """Of the detector's full, slim and demo recipes, the one that differs in the fewest keys."""
    demo, recipes = DEMOS.get(cfg.MODEL.META_ARCHITECTURE), [default_config()]
    if demo and (SHIPPED / "configs" / demo.name).is_file():
        full, slim = (SHIPPED / "projects" / f"{demo.stem}_dw{x}.yaml" for x in ("", "_small"))
        recipes = [load_config(full), load_config(slim), load_config(full, demo=True)]
    own = dict(flatten(cfg))
    return min(recipes, key=lambda recipe: sum(own.get(k) != v for k, v in flatten(recipe)))
