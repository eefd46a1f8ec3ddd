"""Makes absl flags and a grouped `--help` from a dataclass of settings."""

import dataclasses
import itertools
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from algoperf import files
from algoperf.errors import InputError, suggest

_DEFINE: dict[type, Any] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
    list: flags.DEFINE_multi_string,
}
_PLACEHOLDERS = {str: "=TEXT", int: "=N", float: "=N", bool: "", list: "=TEXT"}


def wants_help(arguments: Sequence[str]) -> bool:
    return not {"-h", "--help", "-help", "--helpfull", "--helpshort"}.isdisjoint(arguments)


def parse(
    settings_class: type, arguments: Sequence[str], only_given: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """The value of each field, and the arguments that are no flags."""
    # Not absl's global registry, which belongs to the submission and its libraries.
    values = flags.FlagValues()
    fields = dataclasses.fields(settings_class)
    for field in fields:
        default = list(field.default) if isinstance(field.default, tuple) else field.default
        define = _DEFINE[field.metadata["kind"]]
        define(field.name, default, "-", flag_values=values, module_name=__name__)
    try:
        rest = values(["algoperf", *_with_flag_files(arguments)])[1:]
    except flags.UnrecognizedFlagError as error:
        raise InputError(
            f"Unknown flag --{error.flagname}. {suggest(error.flagname, values)}"
        ) from None
    except RecursionError:  # absl, as it looks for a name like the unknown one.
        raise InputError("A flag's name is far too long. See --help.") from None
    except flags.Error as error:
        raise InputError(f"{error}. See --help.") from None
    return {
        name: values[name].value for name in values if values[name].present or not only_given
    }, rest


def _with_flag_files(arguments: Sequence[str], parents: tuple[Path, ...] = ()) -> Iterator[str]:
    """Expands --flagfile. absl's own reader takes a byte-order mark for part of the first flag."""
    remaining = iter(arguments)
    for argument in remaining:
        name, has_value, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        path = files.expanded(value if has_value else next(remaining, ""))
        if path in parents:
            raise InputError(f"The flag file {path} includes itself.")
        lines = map(str.strip, files.read_text(path).split("\n"))
        kept = [line for line in lines if line and not line.startswith(("#", "//"))]
        yield from _with_flag_files(kept, (*parents, path))


def describe(settings_class: type, usage: str) -> str:
    width = min(shutil.get_terminal_size().columns, 100)
    lines = [textwrap.dedent(usage).strip()]
    own = settings_class.__annotations__
    fields = sorted(dataclasses.fields(settings_class), key=lambda field: field.name not in own)
    for topic, group in itertools.groupby(fields, lambda field: field.metadata["topic"]):
        lines.append(f"\n{topic}:")
        for field in group:
            kind, text = field.metadata["kind"], field.metadata["help"]
            if field.default:
                text += f" Default: {'on' if kind is bool else field.default}."
            negation = "[no]" if kind is bool and field.default is not False else ""
            lines.append(f"  --{negation}{field.name}{_PLACEHOLDERS[kind]}")
            lines += textwrap.wrap(text, width, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)
