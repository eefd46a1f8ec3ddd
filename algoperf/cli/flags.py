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
from algoperf.flag_fields import kinds_of

_DEFINE: dict[type, Any] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
    Sequence: flags.DEFINE_multi_string,
}
_PLACEHOLDERS = {int: "=N", float: "=N", bool: ""}
_SYNTAX = """
Write a flag as --flag=value or --flag value, and a switch as --flag, --noflag or --flag=false.
--flagfile=FILE reads flags from a file that has one flag on each line."""


class HelpRequested(Exception):
    """Ends a command before it starts. The message is the help text."""


def wants_help(arguments: Sequence[str]) -> bool:
    return not {"-h", "--help", "-help", "--helpfull", "--helpshort"}.isdisjoint(arguments)


def parse(
    settings_class: type, arguments: Sequence[str], usage: str = ""
) -> tuple[dict[str, Any], list[str]]:
    """The values of the flags that were given, and the arguments that are not flags."""
    if wants_help(arguments):
        raise HelpRequested(describe(settings_class, usage))
    # absl's global registry belongs to the submission and its libraries, so this is a new one.
    values = flags.FlagValues()
    for field in dataclasses.fields(settings_class):
        _DEFINE[kinds_of(field)[0]](field.name, None, "-", flag_values=values, module_name=__name__)
    try:
        rest = values(["algoperf", *_with_flag_files(arguments)])[1:]
    except flags.UnrecognizedFlagError as error:
        raise InputError(
            f"Unknown flag --{error.flagname}. {suggest(error.flagname, values)}"
        ) from None
    except RecursionError:  # absl's search for a similar name recurses once for each letter.
        raise InputError("A flag's name is far too long. See --help.") from None
    except flags.Error as error:
        raise InputError(f"{error}. See --help.") from None
    return {name: values[name].value for name in values if values[name].present}, rest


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
    width = min(max(shutil.get_terminal_size().columns, 40), 100)
    lines = [textwrap.dedent(usage).strip()]
    own = settings_class.__annotations__
    fields = sorted(dataclasses.fields(settings_class), key=lambda field: field.name not in own)
    for group, members in itertools.groupby(fields, lambda field: field.metadata["group"]):
        lines.append(f"\n{group.title}:")
        for field in members:
            kind = kinds_of(field)[0]
            negation = "[no]" if kind is bool and field.default is not False else ""
            lines.append(f"  --{negation}{field.name}{_PLACEHOLDERS.get(kind, '=TEXT')}")
            text = textwrap.fill(" ".join(_sentences(field)), width - 6, break_on_hyphens=False)
            lines.append(textwrap.indent(text, " " * 6))
    return "\n".join([*lines, _SYNTAX])


def _sentences(field: dataclasses.Field[Any]) -> Iterator[str]:
    yield field.metadata["help"]
    if choices := field.metadata["choices"]:
        yield f"Choose from: {', '.join(choices)}."
    if field.metadata["commas"]:
        yield "Separate several names by commas."
    elif kinds_of(field)[0] is Sequence:
        yield "You can repeat this flag."
    if field.default:
        yield f"The default is {'on' if field.default is True else field.default}."
