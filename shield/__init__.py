"""A safety filter for any controller.

>>> guard = Shield.load("cartpole")
>>> guard.filter([0.0, 0.0, 0.0, 0.0], 1).overridden
False
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shield.decision import Decision, Decisions, Reason
from shield.errors import ShieldError
from shield.runtime import Shield, ShieldedController

if TYPE_CHECKING:
    from shield.loop import Reading, Supervisor

__all__ = ["Decision", "Decisions", "Reading", "Reason", "Shield", "ShieldError", "ShieldedController", "Supervisor"]


def __getattr__(name: str) -> Any:
    """The loop is imported on first use, which keeps start-up short for those who only filter."""
    if name in ("Reading", "Supervisor"):
        return getattr(import_module("shield.loop"), name)
    raise AttributeError(f"module 'shield' has no attribute '{name}'")
