"""What one trial's eval rows are worth."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from algoperf.definitions import Definition

Row: TypeAlias = Mapping[str, float]


def validation_value(row: Row, definition: Definition) -> float:
    return row.get(f"validation/{definition.target_metric_name}", math.nan)


def first_row_at_target(rows: Sequence[Row], definition: Definition) -> Row | None:
    """Its `score` is the time to target. Equality counts here, though it stops no trial."""
    sign = _sign(definition)
    target = sign * definition.validation_target_value
    return next((row for row in rows if sign * validation_value(row, definition) >= target), None)


def best_value(rows: Sequence[Row], definition: Definition) -> float | None:
    values = (validation_value(row, definition) for row in rows)
    sign = _sign(definition)
    return max(filter(math.isfinite, values), key=lambda value: sign * value, default=None)


def _sign(definition: Definition) -> int:
    return 1 if definition.higher_is_better else -1
