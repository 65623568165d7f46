"""The one batched interface to dynamics. Constraints and endings are the plant's job."""

from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from shield.actions import Actions
from shield.arrays import Array
from shield.sim.seeds import Rng
from shield.spaces import DeclaredBounds, Part

if TYPE_CHECKING:
    from shield.sim.transition_table import TransitionTable


class Step(NamedTuple):
    observation: Array
    """float64 [B, n]"""
    reward: Array
    terminated: Array
    truncated: Array
    sensed: Array | None = None
    """Margins that were read from the simulator, [B, k]."""


class Fleet(Protocol):
    """Copies of a system, each in its own state. `rows` are indices of copies."""

    def reset(self, rows: Array, starts: Array | None = None, /) -> Array:
        """Begin episodes, and return rows that begin with their first observations.

        `starts` are observations if the system is placeable, and otherwise as from `Episodes.save`.
        """

    def step(self, rows: Array, actions: Array, disturbances: Array, /) -> Step: ...


class System(Protocol):
    kind: Literal["box", "discrete"]
    names: list[str]
    parts: list[Part]
    actions: Actions
    dt: float | None
    declared_bounds: DeclaredBounds | None
    altering_wrappers: list[str]
    low: Array
    high: Array
    """The region, as far as the config or a discrete space gives it; else infinite."""
    tiles: list[str] | None
    """A grid world's map, with one character for each state."""
    has_resets: bool
    """Whether the system picks its own starts; if not, they are drawn from a box."""
    is_mujoco: bool
    needs_rewards: bool
    """Set this before the first fleet, to rule out a faster way of stepping that gets the rewards wrong."""
    steps_by_table: bool
    """Set this to simulate from `table`, which is much faster."""

    @property
    def batch(self) -> int:
        """How many copies are worth running at once."""

    @property
    def placeable(self) -> bool:
        """Whether an episode can begin at any observation."""

    @property
    def loose(self) -> Array | None:
        """If the state can be saved and restored: which columns of a saved start may be changed at will."""

    @property
    def table(self) -> "TransitionTable | None":
        """Every possible transition, if the system lists them."""

    def fleet(self, count: int, rng: Rng) -> Fleet:
        """New copies, whose randomness follows from `rng`. An earlier fleet may no longer be used."""
