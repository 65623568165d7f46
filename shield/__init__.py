"""A safety filter for any controller.

>>> guard = Shield.load("cartpole")
>>> guard.filter([0.0, 0.0, 0.0, 0.0], 1).overridden
False
"""

from shield.decision import Decision, Decisions, Reason
from shield.errors import ShieldError
from shield.runtime import Shield, ShieldedController

__all__ = ["Decision", "Decisions", "Reason", "Shield", "ShieldError", "ShieldedController"]
