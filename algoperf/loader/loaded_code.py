"""Which of the user's files and of the installed packages a run has loaded, and in what version."""

import ast
import contextlib
import functools
import gc
import hashlib
import importlib.metadata
import importlib.util
import os
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from algoperf.files import PACKAGE
from algoperf.loader.own_files import imports_in

_FRAMEWORKS = {
    "pytorch": ("torch", "numpy"),
    "jax": ("jax", "jaxlib", "flax", "optax", "numpy"),
}
# These packages are too large to hash at each start, and nobody edits them in place.
_KNOWN_BY_VERSION = {"scipy", "tensorflow"}.union(*_FRAMEWORKS.values())
_CONTAINERS = (dict, list, tuple, set, types.CellType, staticmethod, classmethod)
# This is taken before any submission can add to the path.
_SEARCH_PATH = frozenset(sys.path)
_loaded_digests: dict[Path, tuple[object, str | None]] = {}


class LoadedCode:
    """Follows what a loaded object refers to and imports, and whatever is imported later."""

    def __init__(self, folder: Path, own: Iterable[Path] = (), is_bundled: bool = False) -> None:
        """The `own` files have been read already, and will not be read again."""
        self.files: dict[str, str] = {}
        self.paths: dict[str, tuple[str, bool]] = {}
        """Each file's path from the folder, and whether plain Python can import it by name."""
        self.packages: dict[str, str] = {}
        self.namespaces: dict[str, dict[str, Any]] = {}
        """The namespaces of the modules in which an optimizer might keep state."""
        self.folder, self._own = folder, set(own)
        self._imported = set(sys.modules)
        for path in () if is_bundled else sorted(self._own):
            self._note(path, os.path.relpath(path, folder), _digest([path]))

    def begin(self) -> None:
        """Notes which modules are loaded. Call it before the submission's files run."""
        self._imported = set(sys.modules)

    @property
    def has_imported_more(self) -> bool:
        return len(sys.modules) != len(self._imported)

    @property
    def imported_namespaces(self) -> dict[str, dict[str, Any]]:
        """The namespaces that outlive one load of the submission."""
        return {
            name: namespace
            for name, namespace in self.namespaces.items()
            if _file_of(namespace) not in self._own
        }

    def follow(self, *roots: Any) -> None:
        later = [sys.modules[name] for name in sys.modules.keys() - self._imported]
        self._imported = set(sys.modules)
        self.follow_again(
            *roots, *(module for module in later if self._is_the_users(_namespace_of(module)))
        )

    def follow_again(self, *roots: Any) -> None:
        """Follows references only, so a newly imported module counts only if the code names it."""
        waiting = [(root, True) for root in (*roots, *self.namespaces.values())]
        seen: dict[int, Any] = {}
        while waiting:
            value, is_direct = waiting.pop()
            if id(value) not in seen:
                seen[id(value)] = value
                waiting += self._reached_from(value, is_direct)

    def _reached_from(self, value: Any, is_direct: bool) -> Iterator[tuple[Any, bool]]:
        """Yields what `value` refers to. Anything reached via an installed package is indirect."""
        kind = type(value)
        if kind is dict and "__builtins__" in value:
            yield from self._reached_from_namespace(value, is_direct)
        elif issubclass(kind, types.ModuleType):
            yield from self._reached_from_namespace(_namespace_of(value), is_direct=False)
        elif kind is types.FunctionType:
            parts = (value.__globals__, value.__closure__, value.__defaults__, vars(value))
            yield from ((part, is_direct) for part in parts)
        elif issubclass(kind, type):
            module = sys.modules.get(str(vars(value).get("__module__")))
            namespace = _namespace_of(module)
            members = vars(value).values() if not module or self._is_the_users(namespace) else ()
            yield from ((part, is_direct) for part in (namespace, *value.__bases__, *members))
        else:
            yield kind, is_direct
            module = sys.modules.get(kind.__module__)
            is_ours = kind.__module__.startswith("algoperf.algorithms")
            is_open = issubclass(kind, _CONTAINERS) or kind is types.SimpleNamespace or is_ours
            is_wrapper = callable(value) and not hasattr(kind, "state_dict")
            if is_open or is_wrapper or not module or self._is_the_users(_namespace_of(module)):
                yield from ((part, is_direct) for part in gc.get_referents(value))

    def _reached_from_namespace(
        self, namespace: dict[str, Any], is_direct: bool
    ) -> Iterator[tuple[Any, bool]]:
        name, file = str(namespace.get("__name__")), _file_of(namespace)
        top = name.partition(".")[0]
        if file and self._is_the_users(namespace):
            self.namespaces[name] = namespace
            if file not in self._own:
                digest = _as_loaded(file, namespace.get("__spec__") or namespace)
                self._note(file, _name_of(file, name, self.folder), digest)
            yield from ((module, True) for module in _imported_by(file, namespace))
            yield from ((value, True) for value in _values(namespace))
        elif file and top != "algoperf" and top in sys.modules and not _is_standard(file):
            self.packages[top] = _loaded_version(top)
            if top not in _KNOWN_BY_VERSION:
                if is_direct:
                    self.namespaces[name] = namespace
                yield from ((value, False) for value in _values(namespace))

    def _is_the_users(self, namespace: dict[str, Any]) -> bool:
        file, top = _file_of(namespace), str(namespace.get("__name__")).partition(".")[0]
        if file is None or file in self._own:
            return file is not None
        is_installed = top in _KNOWN_BY_VERSION or _is_installed(file)
        return not (top == "algoperf" or is_installed or _is_standard(file))

    def _note(self, file: Path, name: str, digest: str | None) -> None:
        if digest:
            path, roots = os.path.relpath(file, self.folder), file.parents[: len(Path(name).parts)]
            was_added = roots[-1] in map(_resolved, set(sys.path) - _SEARCH_PATH)
            self.files[name], self.paths[name] = digest, (path, name != path and not was_added)


def files_on_disk(folder: Path, paths: Mapping[str, Any]) -> dict[str, str]:
    """The current digests of these files, found without running any of them."""

    def locate(name: str, path: str, by_name: bool) -> Path:
        top, *rest = Path(name).parts
        has_moved = name != path and not (folder / path).exists()
        places = _places(top.removesuffix(".py")) if by_name or has_moved else []
        found = (place.joinpath(*rest) for place in places)
        return next(filter(Path.is_file, found), folder / path)

    digests = {name: _digest([locate(name, *where)]) for name, where in paths.items()}
    return {name: digest for name, digest in digests.items() if digest}


def version_on_disk(package: str) -> str:
    """The version and a digest, since an edit or an install from git keeps the version number."""
    version = "no version"
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        version = importlib.metadata.version(package)
    if package in _KNOWN_BY_VERSION:
        return version
    files = (file for place in _places(package) for file in sorted(place.rglob("*.py")) or [place])
    return f"{version} ({(_digest(files) or '')[:12]})"


def framework_versions(framework: str) -> dict[str, str]:
    return {name: _loaded_version(name) for name in _FRAMEWORKS[framework]}


@functools.cache
def release_digest() -> str | None:
    """A digest of algoperf's source, which tells releases with one version number apart."""
    return _digest(
        file
        for file in sorted(PACKAGE.rglob("*.py"))
        if PACKAGE / "_submissions" not in file.parents
    )


@functools.cache
def _loaded_version(package: str) -> str:
    """The version when first asked, since Python keeps an imported package after an upgrade."""
    return version_on_disk(package)


def _as_loaded(file: Path, load: object) -> str | None:
    """The file's digest when it was loaded, since Python keeps a module after its file changes."""
    if file not in _loaded_digests or _loaded_digests[file][0] is not load:
        _loaded_digests[file] = load, _digest([file])
    return _loaded_digests[file][1]


def _digest(files: Iterable[Path]) -> str | None:
    try:
        contents = [file.read_bytes().replace(b"\r\n", b"\n") for file in files]
    except OSError:
        return None
    return hashlib.sha256(b"\0".join(contents)).hexdigest()


def _places(package: str) -> list[Path]:
    with contextlib.suppress(ImportError, ValueError):
        if package.isidentifier() and (found := importlib.util.find_spec(package)):
            return [
                Path(place) for place in found.submodule_search_locations or [found.origin or ""]
            ]
    return []


def _name_of(file: Path, module_name: str, folder: Path) -> str:
    """Names a file outside `folder` from its package's root, so that the folder may move."""
    parts = module_name.split(".") + (["__init__"] if file.stem == "__init__" else [])
    name = Path(*parts).with_suffix(file.suffix) if all(map(str.isidentifier, parts)) else None
    if name and folder not in file.parents and file.match(str(name)):
        return str(name)
    return os.path.relpath(file, folder)


def _imported_by(file: Path, namespace: dict[str, Any]) -> Iterator[Any]:
    """The modules that the file imports, even for one constant, and their parent packages."""
    for name, items, level in _imports(file, _digest([file])):
        with contextlib.suppress(ImportError):
            parts = importlib.util.resolve_name("." * level + name, namespace.get("__package__"))
            names = [parts.rsplit(".", depth)[0] for depth in range(parts.count(".") + 1)]
            yield from map(sys.modules.get, [*names, *(f"{parts}.{item}" for item in items)])


@functools.cache
def _imports(file: Path, _digest: str | None) -> list[Any]:
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        return list(imports_in(ast.parse(file.read_bytes())))
    return []


def _namespace_of(module: Any) -> dict[str, Any]:
    """Reads the module's `__dict__` directly, since attribute access would import a lazy module."""
    is_module = issubclass(type(module), types.ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


def _values(namespace: dict[str, Any]) -> list[Any]:
    return [value for name, value in namespace.items() if not name.startswith("__")]


def _file_of(namespace: dict[str, Any]) -> Path | None:
    file = namespace.get("__file__")
    return _resolved(file) if isinstance(file, str) else None


@functools.cache
def _resolved(file: str) -> Path:
    return Path(file).resolve()


@functools.cache
def _is_installed(file: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


@functools.cache
def _is_standard(file: Path) -> bool:
    return file.is_relative_to(_resolved(sysconfig.get_path("stdlib"))) and not _is_installed(file)
