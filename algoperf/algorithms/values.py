"""Reads a hyperparameter's value by the type of what it sets, and refuses the impossible."""

import inspect
import math
import re
from typing import Any

from algoperf.errors import InputError
from algoperf.rules import RATE_NAMES

UNKNOWN = inspect.Parameter.empty

_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_KINDS = {"bool": "true or false", "int": "a whole number", "float": "a number", "str": "a word"}
_NOT_NEGATIVE = re.compile(r"lr|learning_rate|weight_decay|eps|epsilon")
_SHARE = re.compile(r"(one_minus_)?(betas|beta[12]|b[12]|momentum)|dropout_rate|label_smoothing")
_COUNT = re.compile(r"(.*_)?(k|steps|period|freq|frequency|interval|every|rank|iters?)|(n|num)_.*")
_SEQUENCE = re.compile(r"\b(tuple|list|sequence|iterable)\b", re.IGNORECASE)
_WITH_ITEMS = re.compile(rf"{_SEQUENCE.pattern}\[.*\]", re.IGNORECASE)
_ANYTHING = re.compile(r"\b(Any|object|Literal)\b")


def read(name: str, value: Any, default: Any = UNKNOWN, annotation: Any = UNKNOWN) -> Any:
    """With neither a default nor an annotation, only the name and the value itself tell."""
    stated = "" if annotation is UNKNOWN else inspect.formatannotation(annotation)
    if isinstance(value, list | tuple):
        if type(default) in (bool, int, float) and not _SEQUENCE.search(stated):
            raise InputError(f"{name} takes one value, not {list(value)}.")
        defaults = list(default) if isinstance(default, list | tuple) else []
        defaults += [UNKNOWN] * (len(value) - len(defaults))
        return tuple(read(name, *pair) for pair in zip(value, defaults, strict=False))
    takes_a_number = re.search(r"\b(int|float)\b", _WITH_ITEMS.sub("", stated))
    if isinstance(default, list | tuple) and value is not None and not takes_a_number:
        raise InputError(f"{name} takes a list in brackets, such as {default}, not {value!r}.")
    may_be_none = default is None or re.search("None|Optional", stated)
    if name in RATE_NAMES and str(value).lower() in ("none", "null") and not may_be_none:
        raise InputError(f"{name} must be a number, not none.")  # optax would climb the loss.
    if value is None and isinstance(default, str) and stated and not may_be_none:
        return "none"
    if type(value) in (bool, int, float, str, type(None)):
        value = _converted(name, value, default, _kinds(name, default, stated))
    highest = _highest(name, default)
    if type(value) in (int, float) and highest and not 0 <= value <= highest:
        limits = "0 or more" if math.isinf(highest) else "from 0 to 1"
        raise InputError(f"{name} must be {limits}, not {value!r}.")
    return value


def read_like(name: str, value: Any, examples: list[Any]) -> Any:
    """Reads a value by the type of the `examples` in a search space, where no signature tells."""
    examples = [read("", example) for example in examples if example is not None]
    kinds = {type(example) for example in examples}
    if name in RATE_NAMES or not examples:
        return read(name, value)
    if kinds <= {int, float}:
        is_count = kinds == {int} and _COUNT.fullmatch(name)
        return read(name, value, min(examples), int if is_count else float)
    if kinds == {bool}:
        return read(name, value, examples[0])
    return value if str in kinds else read("", value)


def _kinds(name: str, default: Any, stated: str) -> list[str]:
    """The scalar types that the argument accepts. An empty list means that they are unknown."""
    is_real = _highest(name, default) is not None
    kinds = set(re.findall(r"\b(?:bool|int|float|str)\b", stated))
    if not is_real and (_ANYTHING.search(stated) or (stated and not kinds and default is None)):
        return []
    if type(default) is int and not kinds:
        # Python lets `gamma=1` and `dampening=0` stand for real numbers.
        kinds = {"int" if abs(default) > 1 or _COUNT.fullmatch(name) else "float"}
    elif type(default) is not int:
        kinds.add(type(default).__name__)
    if is_real:
        kinds.add("float")
    if "float" in kinds and not isinstance(default, bool) and (is_real or "Array" in stated):
        kinds.discard("bool")  # JAX's annotations admit any scalar.
    return [kind for kind in _KINDS if kind in kinds]


def _converted(name: str, value: Any, default: Any, kinds: list[str]) -> Any:
    says_none = isinstance(value, str) and value.lower() in ("none", "null")
    if says_none and kinds and "str" not in kinds:
        value = None
    if value is None and kinds == ["bool"] and default is not None:
        raise InputError(f"{name} must be true or false, not none.")
    if value is None or (isinstance(value, str) and "str" in kinds):
        return value
    is_a_flag = "bool" in kinds or (not kinds and str(value).lower() not in ("on", "off"))
    if isinstance(value, str) and is_a_flag:
        value = _WORDS.get(value.strip().lower(), value)
    if not kinds or type(value).__name__ in kinds or (type(value) is int and "float" in kinds):
        return value
    if type(value) is float and "int" in kinds and value.is_integer():
        return int(value)
    if type(value) is int and "bool" in kinds and value in (0, 1):
        return bool(value)
    expected = " or ".join(_KINDS[kind] for kind in kinds if kind != "int" or "float" not in kinds)
    raise InputError(f"{name} must be {expected}, not {value!r}.")


def _highest(name: str, default: Any) -> float | None:
    """The upper limit of a well-known name, or None if the default suggests another meaning."""
    is_number = type(default) in (int, float)
    ending = re.sub(r".*_(?=lr$|learning_rate$|weight_decay$)", "", name) if is_number else name
    highest = math.inf if _NOT_NEGATIVE.fullmatch(ending) else 1 if _SHARE.fullmatch(name) else None
    if isinstance(default, bool | str) or (is_number and not 0 <= default <= (highest or 0)):
        return None
    return highest
