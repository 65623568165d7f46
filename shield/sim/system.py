"""The one batched interface to dynamics. Constraints and endings are the plant's job."""

from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from shield.arrays import Array
from shield.sim.seeds import Rng
from shield.spaces import Actions, DeclaredBounds

if TYPE_CHECKING:
    from shield.sim.transition_table import TransitionTable


class Step(NamedTuple):
    observation: Array
    """float64 [B, n]"""
    reward: Array
    terminated: Array
    truncated: Array


class Fleet(Protocol):
    """Copies of a system, each in its own state. `rows` are indices of copies."""

    def reset(self, rows: Array, observations: Array | None = None) -> Array:
        """Begin episodes, at `observations` if the system is placeable, and return the first observations."""

    def step(self, rows: Array, actions: Array) -> Step: ...


class System(Protocol):
    kind: Literal["box", "discrete"]
    names: list[str]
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
    steps_by_table: bool
    """Set this to simulate from `table`, which is much faster."""

    @property
    def batch(self) -> int:
        """How many copies are worth running at once."""

    @property
    def placeable(self) -> bool:
        """Whether an episode can begin at any observation."""

    @property
    def table(self) -> "TransitionTable | None":
        """Every possible transition, if the system lists them."""

    def fleet(self, count: int, rng: Rng) -> Fleet:
        """New copies, whose randomness follows from `rng`. An earlier fleet may no longer be used."""
