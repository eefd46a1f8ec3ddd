"""Finds and runs a submission's own Python files, under whatever names it imports them by.

They run with an `__import__` of their own, so that other code never sees these names.
"""

import ast
import builtins
import contextlib
import functools
import importlib.util
import os
import sys
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from algoperf import files

MODULE_NAME = "algoperf_submission"
OLD_PACKAGE = "algorithmic_efficiency"


class Import(NamedTuple):
    name: str
    items: tuple[str, ...]
    level: int

    @property
    def parts(self) -> list[str]:
        return self.name.split(".") if self.name else []


class OwnFiles:
    """The main file and the submission's files that it imports. Each is read once."""

    def __init__(self, main: Path) -> None:
        self.main = main
        self.folder = main.parent
        self.sources: dict[Path, str] = {}
        self.trees: dict[Path, ast.Module] = {}
        self.foreign_imports: list[Import] = []
        self.moved: set[str] = set()
        """The names that plain Python would not have found."""
        self._locate = functools.cache(self._search)
        self._modules: dict[Path | str, types.ModuleType] = {}
        self._collect(main)

    def nodes(self) -> Iterator[ast.AST]:
        for tree in self.trees.values():
            yield from ast.walk(tree)

    def words(self) -> set[str]:
        """The attribute names and strings in the code, any of which may name a hyperparameter."""
        attributes = {node.attr for node in self.nodes() if isinstance(node, ast.Attribute)}
        # `hyperparameters` is a tuple, so a subscript such as group["lr"] cannot be reading it.
        keys = {node.slice for node in self.nodes() if isinstance(node, ast.Subscript)}
        keys = set() if "_asdict" in attributes else keys
        constants = (
            node.value
            for node in self.nodes()
            if isinstance(node, ast.Constant) and node not in keys
        )
        return attributes | {constant for constant in constants if isinstance(constant, str)}

    def imports(self, *names: str) -> bool:
        """Whether any of the names is a part of an imported module's name, or an imported item."""
        return any(
            {*statement.parts, *statement.items}.intersection(names)
            for statement in self.foreign_imports
        )

    @contextlib.contextmanager
    def running(self) -> Iterator[types.ModuleType]:
        """Runs the files anew. On exit it unloads them, so that no other submission sees them."""
        before, folder = set(sys.modules), str(self.folder)
        # The folder goes last on the path, so that a sibling called jax.py cannot hide JAX.
        if is_added := folder not in sys.path:
            sys.path.append(folder)
        try:
            yield self._module(self.main)
        finally:
            if is_added and folder in sys.path:
                sys.path.remove(folder)
            ours = {id(module) for module in self._modules.values()}
            for name in sys.modules.keys() - before:
                if id(sys.modules[name]) in ours or self._is_sibling(name):
                    del sys.modules[name]
            self._modules.clear()

    def _is_sibling(self, module_name: str) -> bool:
        """Whether the module lies in the submission's folder. `importlib` bypasses our hook."""
        path = _module_at(self.folder, module_name.split("."))
        is_ours = module_name.partition(".")[0] == "algoperf"
        return not is_ours and path is not None and _is_from(sys.modules[module_name], path)

    def _collect(self, path: Path) -> None:
        if self.folder in path.parent.parents:
            self._collect(path.parent)
        file = _file_of(path)
        if file in self.sources or not file.is_file():
            return
        self.sources[file] = files.read_text(file)
        try:
            self.trees[file] = ast.parse(self.sources[file], file)
        except (SyntaxError, ValueError):
            return  # Running it will show the error as Python does.
        for statement in imports_in(self.trees[file]):
            if found := self._locate(statement, file):
                children = (_module_at(found, [item]) for item in statement.items)
                for module in (found, *filter(None, children)):
                    self._collect(module)
                if statement.level or found != _module_at(self.folder, statement.parts):
                    self.moved.add("." * statement.level + statement.name)
            else:
                self.foreign_imports.append(statement)

    def _search(self, statement: Import, importer: Path) -> Path | None:
        """The file or folder that an import refers to, if it is one of the submission's."""
        parts, folder = statement.parts, self.folder
        if statement.level:
            return _module_at(importer.parents[statement.level - 1], parts)
        if self._is_foreign(parts):
            return None
        if found := _module_at(folder, parts):
            return found
        for ancestor in folder.parents:
            if ancestor.name == parts[0] and (found := _module_at(ancestor, parts[1:])):
                return found
        has_items = [bool(_module_at(folder, [item])) for item in statement.items]
        ends_in_folder = parts[-1] == folder.name and parts[-2:-1] != [folder.name]
        if ends_in_folder and has_items and all(has_items):
            return folder
        for start in range(1, len(parts)):
            if found := _module_at(folder, parts[start:]):
                return found
        return folder if any(has_items) or (ends_in_folder and len(parts) > 1) else None

    def _is_foreign(self, parts: list[str]) -> bool:
        """Whether the name belongs to an installed package rather than to the submission."""
        top, *rest = parts
        if top in ("algoperf", OLD_PACKAGE):
            return _module_at(files.PACKAGE, rest[:1]) is not None
        if top == "submissions":  # algoperf's folder of that name must not hide the user's.
            return False
        try:
            found = importlib.util.find_spec(top)
        except ValueError:
            return True
        if found is None:
            return False
        file = [found.origin] if found.has_location and found.origin else []
        paths = [Path(place).resolve() for place in found.submodule_search_locations or file]
        if any(path.parent == self.folder or self.folder.is_relative_to(path) for path in paths):
            return False
        return found.origin is not None or any(_module_at(path, rest) for path in paths)

    def _import(
        self,
        name: str,
        globals: dict[str, Any] | None = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> types.ModuleType:
        statement = Import(name, tuple(fromlist or ()), level)
        path = self._locate(statement, Path((globals or {}).get("__file__", self.main)))
        if path is None and level:
            raise ModuleNotFoundError(f"No module named {'.' * level + name!r} near {self.folder}")
        if path is None:
            if statement.parts[0] == OLD_PACKAGE:
                name = "algoperf" + name.removeprefix(OLD_PACKAGE)
            return builtins.__import__(name, globals, locals, fromlist or (), level)
        module = self._module(path)
        for item in statement.items:
            if not hasattr(module, item) and (child := _module_at(path, [item])):
                setattr(module, item, self._module(child))
        return module if statement.items else self._top_of(statement.parts, path)

    def _top_of(self, parts: list[str], path: Path) -> types.ModuleType:
        """What `import a.b.c` binds to `a`. Packages that are gone get an empty stand-in."""
        module = self._module(path)
        for depth in range(len(parts) - 1, 0, -1):
            path, prefix = path.parent, ".".join(parts[:depth])
            if self.folder in path.parents:
                package = self._module(path)
            else:
                package = self._modules.setdefault(prefix, types.ModuleType(prefix))
            setattr(package, parts[depth], module)
            module = package
        return module

    def _module(self, path: Path) -> types.ModuleType:
        """Loads each file as one module, whatever names it is imported by."""
        package = self._module(path.parent) if self.folder in path.parent.parents else None
        if path not in self._modules:
            name = self._name(path)
            if name in sys.modules and name != MODULE_NAME:
                self._modules[path] = sys.modules[name]
            else:
                self._run(path, name)
            if package:
                setattr(package, path.stem, self._modules[path])
        return self._modules[path]

    def _name(self, path: Path) -> str:
        """The module's name: the plain one, unless that is taken. Checkpoints store it."""
        if path == self.main:
            return MODULE_NAME
        parts = list(Path(os.path.relpath(path, self.folder).removesuffix(".py")).parts)
        if self.folder in path.parents and not self._is_foreign(parts):
            plain = ".".join(parts)
            if plain not in sys.modules or _is_from(sys.modules[plain], path):
                return plain
        return "_".join([MODULE_NAME, "file", *parts]).replace("..", "up")

    def _run(self, path: Path, name: str) -> None:
        file = _file_of(path)
        module = types.ModuleType(name)
        module.__file__ = str(file)
        module.__spec__ = importlib.util.spec_from_file_location(name, file)
        if path.is_dir():
            module.__path__ = [str(path)]
        if len(self.sources) > 1 or self.moved or self.imports(OLD_PACKAGE):
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        self._modules[path] = sys.modules[name] = module
        try:
            if file.is_file() or file in self.sources:
                source = self.sources[file] if file in self.sources else files.read_text(file)
                exec(compile(source, file, "exec"), vars(module))
        except BaseException:
            del self._modules[path], sys.modules[name]
            raise


def imports_in(tree: ast.Module) -> Iterator[Import]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (Import(alias.name, (), 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield Import(node.module or "", tuple(alias.name for alias in node.names), node.level)


def _module_at(folder: Path, parts: Sequence[str]) -> Path | None:
    """Finds a module in Python's order: a package, then a file, then a folder with code in it."""
    path = folder.joinpath(*parts)
    if (path / "__init__.py").is_file():
        return path
    if parts and (file := path.with_name(f"{path.name}.py")).is_file():
        return file
    return path if path.is_dir() and any(path.rglob("*.py")) else None


def _file_of(path: Path) -> Path:
    return path / "__init__.py" if path.is_dir() else path


def _is_from(module: types.ModuleType, path: Path) -> bool:
    places = [vars(module).get("__file__"), *vars(module).get("__path__", ())]
    return any(place and Path(place).resolve() == path for place in places)
