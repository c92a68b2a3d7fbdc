"""The statements of a user's code that can change what a run learns.

Comments, layout, data sets, and weightings or registered models that the run does not name do not
count, so they can join a module without its runs being repeated. All else does.
"""

from __future__ import annotations

import ast
import inspect
import re
import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from dw2d3d.core.registry import factors_of

ANY_WEIGHTING = "*"  # stands for a name that the code works out

_IMPORTS = (ast.Import, ast.ImportFrom)
_IMPORT_BY_NAME = re.compile(r"^(?:importlib\.)?(?:import_module|__import__)\('(\w[\w.]*)'")
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_LIBRARIES = ("dw2d3d", "detectron2", "torch", "torchvision")  # even where they are checkouts
# Data is known by its content, whatever code registers it.
_BESIDE_THE_MODEL = re.compile(
    r"(\w+\.)*(register_weighting|register_coco_instances|register_pascal_voc|print"
    r"|DatasetCatalog\.register|MetadataCatalog\.get)\("
)


class ImportedCode:
    """The modules of `--import`, and all that they import in turn but for installed packages.

    Attributes:
        files: by top-level statement.
    """

    def __init__(self, imports: Sequence[str]) -> None:
        self.files = {s: file for file, tree in _modules(imports) for s in _statements(tree)}
        self.setters: dict[str, list[ast.stmt]] = defaultdict(list)
        for statement in self.files:
            names = {_bound(statement)} if isinstance(statement, _IMPORTS) else _set_by(statement)
            for name in names:
                self.setters[name].append(statement)
        beside = self._with_all_they_use(filter(_is_beside_the_model, self.files))
        self.acting = [s for s in self.files if self._acts(s, serves_other_code=s in beside)]

    def behind(self, names: Collection[str]) -> list[ast.stmt]:
        """List, in order, the statements behind a run whose config holds these names."""
        registering = [s for s in self.files if _registered_names(s) & set(names)]
        used = self._with_all_they_use([*self.acting, *registering])
        return [statement for statement in self.files if statement in used]

    def _acts(self, statement: ast.stmt, serves_other_code: bool) -> bool:
        """Whether it may change a model even if nothing names it."""
        if isinstance(statement, _IMPORTS) or _is_beside_the_model(statement):
            return False
        if isinstance(statement, _DEFINITIONS):
            return not all(map(self._only_lists, statement.decorator_list))
        patches = not all(map(self._is_defined, _set_by(statement)))
        return patches or not serves_other_code

    def _only_lists(self, decorator: ast.expr) -> bool:
        """Whether a decorator is a library's, and registers nothing in a way unknown to us."""
        text = ast.unparse(decorator)
        is_known = "regist" not in text.lower() or text.endswith("_REGISTRY.register()")
        return is_known and not any(map(self._is_defined, self._read_by(decorator)))

    def _is_defined(self, name: str) -> bool:
        """Whether the user's own code defines the name, and does not only import it."""
        return any(
            isinstance(s, _DEFINITIONS)
            or any(isinstance(n, ast.Name) and n.id == name for n in _stored_by(s))
            for s in self.setters.get(name, ())
        )

    def _with_all_they_use(self, statements: Iterable[ast.stmt]) -> set[ast.stmt]:
        used, waiting = set(), list(statements)
        while waiting:
            if (statement := waiting.pop()) not in used:
                used.add(statement)
                waiting += [s for n in self._read_by(statement) for s in self.setters.get(n, ())]
        return used

    def _read_by(self, tree: ast.AST) -> Iterator[str]:
        """Yield the names that it may read in any module, and strings, as registries take those."""
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                yield node.id
            elif isinstance(node, ast.alias):
                yield node.name
            elif isinstance(node, ast.Attribute):
                yield node.attr
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def weighting_code(definition: Any, weighting: str) -> list[str]:
    """List the statements that define or register a weighting, and those that they rely on."""
    statements = ast.parse(Path(inspect.getfile(definition)).read_bytes()).body
    lines, first = inspect.getsourcelines(definition)
    last, names = first + len(lines) - 1, factors_of(weighting)
    used = [
        statement
        for statement in statements
        if statement.lineno <= last <= (statement.end_lineno or 0)
        or any(isinstance(n, ast.Constant) and n.value in names for n in ast.walk(statement))
    ]
    for statement in used:  # the list grows as it is read
        read = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        used += [s for s in statements if s not in used and read & _set_by(s)]
    return [ast.unparse(statement) for statement in statements if statement in used]


def _is_beside_the_model(statement: ast.stmt) -> bool:
    """Whether all that it does is to register weightings or data, or to print."""
    if isinstance(statement, ast.For):
        return all(map(_is_beside_the_model, statement.body))
    calls = getattr(statement, "decorator_list", [getattr(statement, "value", None)])
    return any(call and _BESIDE_THE_MODEL.match(ast.unparse(call)) for call in calls)


def _registered_names(statement: ast.stmt) -> set[str]:
    """The names by which a config could ask for what this statement defines."""
    names = {statement.name} if isinstance(statement, _DEFINITIONS) else set()
    if _is_beside_the_model(statement):
        for node in ast.walk(statement):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("register_weighting"):
                name = node.args[0] if node.args else None
                names.add(str(name.value) if isinstance(name, ast.Constant) else ANY_WEIGHTING)
    return names


def _set_by(statement: ast.stmt) -> set[str]:
    """The names that a statement sets, as by `def a`, `a = 1`, `a[0] = 1` or `a.update()`."""
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    targets = _stored_by(statement)
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
        targets.append(call.func.value)
    return {
        node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)
    }


def _stored_by(statement: ast.stmt) -> list[ast.AST]:
    return [n for n in ast.walk(statement) if isinstance(getattr(n, "ctx", None), ast.Store)]


def _bound(statement: ast.Import | ast.ImportFrom) -> str:
    return statement.names[0].asname or statement.names[0].name.partition(".")[0]


def _statements(tree: ast.Module) -> Iterator[ast.stmt]:
    """Yield the statements that run on import, with each import split into one for each name."""
    for statement in tree.body:
        if isinstance(statement, _IMPORTS):
            for alias in statement.names:
                yield type(statement)(**{**vars(statement), "names": [alias]})
        elif not re.match(r"if __name__ == '__main__':|['\"]", ast.unparse(statement)):
            yield statement


def _modules(imports: Sequence[str]) -> list[tuple[Path, ast.Module]]:
    named = [Path(name).stem if name.endswith(".py") else name for name in imports]
    own = {name.partition(".")[0] for name in named}
    # A package may import its modules by a loop over its folder.
    waiting = [m for m in sys.modules if any(f"{m}.".startswith(f"{name}.") for name in named)]
    found: dict[str, tuple[Path, ast.Module]] = {}
    while waiting:
        name = waiting.pop()
        top, parent = name.partition(".")[0], name.rpartition(".")[0]
        if name in found or top in _LIBRARIES or not (file := _source_of(name)):
            continue
        if top in own or not _is_installed(file):
            found[name] = file, (tree := ast.parse(file.read_bytes()))
            waiting += [parent, *_imported_by(tree, name if file.stem == "__init__" else parent)]
    return [found[name] for name in sorted(found)]


def _imported_by(tree: ast.Module, package: str) -> Iterator[str]:
    """Yield each imported name that may be a module, also from imports within functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Call):
            yield from _IMPORT_BY_NAME.findall(ast.unparse(node))


def _source_of(module: str) -> Path | None:
    """Find a module's .py file without running anything."""
    top, *inner = module.split(".")
    try:
        spec = find_spec(top)
    except ValueError:
        return None
    for part in inner:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def _is_installed(file: Path) -> bool:
    places = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return any(map(file.is_relative_to, places))
