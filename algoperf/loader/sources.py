"""What a name stands for: a bundled algorithm, a path, or an optimizer to import.

Nothing here imports a framework before `load`.
"""

import abc
import ast
import contextlib
import copy
import hashlib
import importlib.util
import os
import pkgutil
import re
import sys
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from algoperf import algorithms, files
from algoperf.algorithms.wrapped import WrappedSubmission
from algoperf.checkpoint.variables import Variables
from algoperf.errors import InputError, suggest
from algoperf.loader import legacy
from algoperf.loader.loaded_code import LoadedCode
from algoperf.loader.own_files import OwnFiles
from algoperf.loader.submission import Submission
from algoperf.rules import FRAMEWORK_OF_PACKAGE, FRAMEWORKS

# A folder that a user adds beside these can be run by name too, but counts as the user's code.
SHIPPED = (
    *("adafactor", "adamw", "ademamix", "cautious_adamw", "heavy_ball", "lamb", "lion", "muon"),
    *("nadamw", "nesterov", "sam", "schedule_free_adamw", "shampoo", "soap", "template"),
)
_SEARCH_SPACE = "tuning_search_space.json"
_GENERIC_STEMS = ("submission", *(f"submission_{framework}" for framework in FRAMEWORKS))
_IMPORT_NAME = re.compile(r"[^\W\d]\w*([.:][^\W\d]\w*)+")
_IMPORTS = {
    framework: re.compile(
        rf"^\s*(from |import ([\w. ]+, *)*)({packages})\b|\b{framework}_submission\(", re.MULTILINE
    )
    for framework, packages in (("pytorch", "torch"), ("jax", "jax|optax|flax"))
}


def bundled_names() -> list[str]:
    return sorted(
        path.parent.name for path in files.bundled("submissions").glob(f"*/{_SEARCH_SPACE}")
    )


def resolve(
    name: str, framework: str, micro_batches: int = 1, pmap: bool | None = None
) -> "SubmissionSource":
    """`name` is a bundled name, a file or folder, FILE:NAME, or an import name."""
    path, attribute = _find(name)
    if path is None:
        if (evident := frameworks_of(name)) and framework not in evident:
            raise InputError(f"{name} is for {evident[0]}. Use --framework={evident[0]}.")
        return _Imported(name, framework, micro_batches)
    if path.is_dir():
        if not (file := _file_in(path, framework)):
            raise InputError(
                f"{path} holds neither submission_{framework}.py nor submission.py. Name a file."
            )
        path = file
    return _File(path, attribute, framework, micro_batches, pmap)


def frameworks_of(name: str) -> list[str]:
    """The frameworks that the algorithm is written for, or none if its code does not tell."""
    path, _ = _find(name)
    if path and path.is_dir():
        if own := [
            framework for framework in FRAMEWORKS if (path / f"submission_{framework}.py").is_file()
        ]:
            return own
        path = path / "submission.py"
    if path is None:
        if known := FRAMEWORK_OF_PACKAGE.get(name.partition(".")[0]):
            return [known]
        texts: Iterable[str] = _installed_sources(name)
    elif named := [framework for framework in FRAMEWORKS if path.stem.endswith(f"_{framework}")]:
        return named
    else:
        texts = OwnFiles(path.resolve()).sources.values()
    found = [framework for framework in FRAMEWORKS if any(map(_IMPORTS[framework].search, texts))]
    return found if len(found) == 1 else []


def _find(name: str) -> tuple[Path | None, str | None]:
    """The file or folder, and the optimizer's name in it. Both are None for an installed one."""
    path = files.expanded(name)
    # A bundled name means the same in every folder. ./muon is the user's own.
    if name in bundled_names():
        return files.bundled("submissions") / name, None
    if name and os.path.exists(path):
        return path.absolute(), None
    file, _, attribute = str(path).rpartition(":")
    if os.path.isfile(file):
        return Path(file).absolute(), attribute
    if _IMPORT_NAME.fullmatch(name) and not re.search(r"\.py(:|$)", name):
        *module, attribute = re.split(r"[.:]", name)
        if (local := Path(*module).with_suffix(".py")).is_file():
            return local.absolute(), attribute
        if importlib.util.find_spec(module[0]) is None:
            raise InputError(
                f"Cannot import {name}: {module[0]} is not installed. For an optimizer in a file "
                "of your own, write FILE.py:NAME."
            )
        return None, None
    if name.isidentifier():
        raise InputError(
            f"{name!r} is no bundled algorithm, path or import name (such as torch.optim.AdamW). "
            f"{suggest(name, bundled_names())}"
        )
    raise InputError(f"{Path(file or path).absolute()} is not a file. Name a Python file.")


def _file_in(folder: Path, framework: str) -> Path | None:
    candidates = (folder / f"submission_{framework}.py", folder / "submission.py")
    return next(filter(Path.is_file, candidates), None)


def _installed_sources(name: str) -> list[str]:
    """The code of the innermost package that the name leads into, found without importing it."""
    top, *rest = re.split(r"[.:]", name)
    found = importlib.util.find_spec(top)
    assert found is not None
    paths = [Path(found.origin)] if found.has_location and found.origin else []
    for place in found.submodule_search_locations or ():
        folder = Path(place)
        while rest and (folder / rest[0]).is_dir():
            folder /= rest.pop(0)
        paths = sorted(folder.rglob("*.py"))
    return [path.read_text("utf-8", "replace") for path in paths]


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


class SubmissionSource(abc.ABC):
    """A submission's code. It is read once, so an edit during a run changes none of its trials."""

    name: str
    """The submission's name, which is also valid as a folder's name."""
    sha256: str
    """The digest of the code, including its helper files."""
    code: LoadedCode
    is_bundled = False
    wrapped: WrappedSubmission | None = None
    """The wrapped optimizer, while one is loaded."""
    is_wrapped = False
    own_files: OwnFiles | None = None
    search_space: Path | None = None
    """The search space that lies beside the submission, if any."""

    def __init__(self, label: str, framework: str, micro_batches: int) -> None:
        self.legacy_needs: list[str] = []
        self.adapters: list[Callable[[Submission], None]] = []
        """Functions that modify each submission as it is loaded."""
        self._label = label
        self._framework = framework
        self._micro_batches = micro_batches
        self._loaded, self._until_next_load = contextlib.ExitStack(), contextlib.ExitStack()
        self._of_the_caller = set(sys.modules)

    @abc.abstractmethod
    def _namespace(self) -> Any:
        """An object that has the submission's functions, or else `submission`, as attributes."""

    def load(self) -> Submission:
        """Runs the files anew, so that no trial inherits another's module-level state."""
        self.unload()
        self._until_next_load.close()
        self._loaded.enter_context(legacy.while_loaded(self.legacy_needs))
        self.code.begin()
        namespace = self._namespace()
        self.code.follow(vars(namespace))
        # Packages do not run anew, so we reset their variables, unless the caller imported them.
        imported = self.code.imported_namespaces
        theirs = {name: imported[name] for name in imported.keys() - self._of_the_caller}
        self._until_next_load.enter_context(Variables(theirs).kept())
        self.wrapped = self._wrapped_in(namespace)
        self.is_wrapped = self.wrapped is not None
        submission = Submission(namespace, self.wrapped, self._label)
        legacy.adapt(submission, self.legacy_needs)
        for adapter in self.adapters:
            adapter(submission)
        return submission

    def never_reads(self, names: Iterable[str]) -> list[str]:
        """The names that the submission's code never mentions. If in doubt, the list is empty."""
        own = self.own_files
        if not own or len(self.code.files) > len(own.sources):
            return []
        words = own.words() | ({"dropout_rate", "aux_dropout_rate"} if self.legacy_needs else set())
        defined = {node.name for node in own.nodes() if isinstance(node, ast.FunctionDef)}
        if "update_params" not in defined or words & {"_asdict", "_fields"}:
            return []
        return [name for name in names if name not in words]

    def unload(self) -> None:
        self._loaded.close()
        self.wrapped, self.code.namespaces = None, {}

    def _wrapped_in(self, namespace: Any) -> WrappedSubmission | None:
        wrapped = getattr(namespace, "submission", None)
        if not isinstance(wrapped, WrappedSubmission):
            if self._micro_batches > 1:
                raise InputError(
                    f"--micro_batches is for bundled and wrapped optimizers, but {self._label} "
                    "has an update_params of its own."
                )
            return None
        if wrapped.framework != self._framework:
            raise InputError(
                f"{self._label} is for {wrapped.framework}. Use --framework={wrapped.framework}."
            )
        wrapped = copy.copy(wrapped)
        wrapped.micro_batches, wrapped.resources = self._micro_batches, self._loaded
        return wrapped

    def _around(self, optimizer: Any) -> Any:
        if not isinstance(optimizer, WrappedSubmission):
            optimizer = getattr(algorithms, f"{self._framework}_submission")(optimizer)
        return types.SimpleNamespace(submission=optimizer)


class _File(SubmissionSource):
    own_files: OwnFiles

    def __init__(
        self,
        path: Path,
        attribute: str | None,
        framework: str,
        micro_batches: int,
        pmap: bool | None,
    ) -> None:
        super().__init__(str(path), framework, micro_batches)
        self.own_files = OwnFiles(path.resolve())
        self._attribute = attribute
        sources = list(self.own_files.sources.values())
        self.sha256 = _digest([*sources, attribute] if attribute else sources)
        folder = self.own_files.folder
        self.is_bundled = folder.name in SHIPPED and folder.parent.samefile(
            files.bundled("submissions")
        )
        self.code = LoadedCode(folder, self.own_files.sources, self.is_bundled)
        self.name = (path.stem in _GENERIC_STEMS and folder.name) or path.stem
        if attribute:
            self.name += f".{attribute}"
        elif path.stem in _GENERIC_STEMS and (folder / _SEARCH_SPACE).is_file():
            self.search_space = folder / _SEARCH_SPACE
        self.legacy_needs = legacy.needed_by(
            self.own_files, framework, False if attribute else pmap
        )

    def _namespace(self) -> Any:
        module = self._loaded.enter_context(self.own_files.running())
        if self._attribute is None:
            return module
        self.code.follow(module)
        if not hasattr(module, self._attribute):
            raise _lacks(self._label, module, self._attribute)
        return self._around(getattr(module, self._attribute))


class _Imported(SubmissionSource):
    def __init__(self, name: str, framework: str, micro_batches: int) -> None:
        super().__init__(name, framework, micro_batches)
        self.name = name.replace(":", ".")
        self.sha256 = _digest([self.name, *_installed_sources(name)])
        self.code = LoadedCode(Path.cwd())

    def _namespace(self) -> Any:
        owner, _, attribute = self.name.rpartition(".")
        try:
            module = pkgutil.resolve_name(owner)
        except (ImportError, AttributeError) as error:
            raise InputError(f"Cannot import {self._label}: {error}.") from None
        if not hasattr(module, attribute):
            raise _lacks(owner, module, attribute)
        return self._around(getattr(module, attribute))


def _lacks(label: str, module: Any, attribute: str) -> InputError:
    names = [name for name in dir(module) if name[0] != "_" and callable(getattr(module, name))]
    by_lower = {name.lower(): name for name in names}
    advice = re.sub(
        r"\w+", lambda word: by_lower.get(word[0], word[0]), suggest(attribute, by_lower)
    )
    return InputError(f"{label} has no {attribute!r}. {advice}")
