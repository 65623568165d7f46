"""How a config's shield replaces an action, and the memory that it needs."""

from shield.actions import Actions, ContinuousActions
from shield.errors import ShieldError
from shield.manifest import MemoryColumn, Mode, Override
from shield.sim.config import Config, OverrideConfig
from shield.sim.delay import DelayedSystem
from shield.sim.plant import Plant


def chosen_override(config: Config, actions: Actions) -> Override:
    given = config.override
    default: Mode = "nearest" if isinstance(actions, ContinuousActions) else "switch"
    mode = given.mode or default
    if mode == "smooth" and not config.has_value():
        raise ShieldError("override.mode: smooth limits the fall of a value, and a barrier alone has none.")
    if given.mode is None and given.max_fall != OverrideConfig().max_fall:
        raise ShieldError(f"override.max_fall applies to the mode smooth, and the mode is {mode}.")
    return Override(mode=mode, max_fall=given.max_fall if mode == "smooth" else None, hold_steps=given.hold_steps)


def memory_columns(config: Config, plant: Plant) -> list[MemoryColumn]:
    """The budget comes first, where `spend` looks for it, and the actions in flight last."""
    columns = [MemoryColumn(name="budget", start=config.barrier.budget)] if config.barrier.budget else []
    return columns + [MemoryColumn(name="hold", start=0)] * bool(config.override.hold_steps) + in_flight_columns(plant)


def in_flight_columns(plant: Plant) -> list[MemoryColumn]:
    idle = plant.system.idle.tolist() if isinstance(plant.system, DelayedSystem) else []
    return [MemoryColumn(name="in_flight", start=start) for start in idle]
