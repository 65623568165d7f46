"""An action as a config writes it."""

from typing import Any

import numpy as np

from shield.actions import Actions, DiscreteActions
from shield.errors import ShieldError, suggest


def named_action(given: str | list[float] | dict[str, float], actions: Actions, key: str) -> Any:
    """A discrete action from its name or else its number; any other from its parts, in order or by name."""
    if isinstance(actions, DiscreteActions):
        numbers = dict(zip(map(str, actions.numbers()), actions.numbers(), strict=True))
        numbers |= dict(zip(actions.names, actions.numbers(), strict=True))
        if not isinstance(given, str) or given not in numbers:
            raise ShieldError(f"{key}: No such action '{given}'. {suggest(given, actions.names)}")
        return int(numbers[given])
    parts: Any = [given] if isinstance(given, str) else given
    if isinstance(given, dict):
        parts = [given[name] for name in actions.names] if set(given) == set(actions.names) else []
    try:
        action = actions.read(np.array(parts, dtype=float).reshape(1, *actions.row))
    except ValueError:
        raise ShieldError(f"{key}: Give a number for each of {', '.join(actions.names)}.") from None
    within, exists = actions.admissible(action)
    if not exists[0] or not np.allclose(within, action, rtol=1e-6, atol=0):
        raise ShieldError(f"{key}: {given} is outside the plant's actions, {actions.describe()}.")
    return within[0].tolist()
