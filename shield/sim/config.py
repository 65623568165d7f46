"""What a config may say. docs/config.md describes each key."""

import glob
import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, StrictBool, TypeAdapter, model_validator

from shield.damage import DamageRule
from shield.errors import ShieldError, suggest
from shield.manifest import Mode
from shield.sim.builtin import BUILTIN_MARGINS, BUILTINS
from shield.sim.user_code import file_of, is_reference
from shield.spaces import Record

MAX_OBSERVATIONS = 512
MAX_ACTIONS = 64
MAX_COMBINATIONS = 256
MAX_ACTION_PARTS = 32
MAX_BUDGET = 100
MAX_DISTURBANCES = 32
MAX_DELAY = 16


class KeyProblem(ValueError):
    """A fault at a key, given as its path from the section that raises it."""

    def __init__(self, message: str, *path: object) -> None:
        super().__init__(message)
        self.path = path


def _no_booleans(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"Expected a number, got {str(value).lower()}.")
    return value


def _pair(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        hint = " Decimals take a point: 0.5." if isinstance(value, list) and len(value) > 2 else ""
        raise ValueError(f"Expected [low, high], got {value!r}.{hint}")
    return value


def _open_sides(value: Any) -> Any:
    if any(str(side).lower().lstrip("+-") in ("inf", "none") for side in _pair(value) if side is not None):
        raise ValueError("Write an open side as null, as in [0.2, null].")
    return value


def _ordered(pair: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    low, high = pair
    if low is None and high is None:
        raise ValueError("Both sides are open, so this limits nothing.")
    if low is not None and high is not None and low > high:
        raise ValueError(f"The limits are reversed. Did you mean [{high:g}, {low:g}]?")
    return pair


def _resolvable(pair: tuple[float, float]) -> tuple[float, float]:
    low, high = pair
    if high - low <= 1000 * np.finfo(np.float32).eps * max(abs(low), abs(high), 1e-20):
        raise ValueError(
            "The range is too narrow for the float32 that a shield reads. "
            "Widen it, or subtract the offset from this value in the plant."
        )
    return pair


def _name(value: Any) -> Any:
    """Names may be written as numbers: an index, or an action such as -0.5."""
    return str(value) if isinstance(value, int | float) else value


def _reference(text: str) -> str:
    if not is_reference(text):
        raise ValueError(f"Expected file.py:name, such as tank.py:step; got '{text}'.")
    return text


def _margin(text: str) -> str:
    return text if text in BUILTIN_MARGINS else _reference(text)


def _flag_or_reference(value: bool | str) -> bool | str:
    if isinstance(value, str) and not is_reference(value):
        raise ValueError(f"Expected true, false or file.py:name; got '{value}'.")
    return value


def _survives_storage(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Export reads these back from JSON, and must make the same environment."""
    for key, value in kwargs.items():
        with suppress(TypeError, ValueError):
            if json.loads(json.dumps(value, allow_nan=False)) == value:
                continue
        raise KeyProblem(
            "Only finite numbers, text, lists, and mappings with text keys can be stored. "
            "For anything else, make the environment in a function: env: file.py:name.",
            key,
        )
    return kwargs


Number = Annotated[float, BeforeValidator(_no_booleans), Field(gt=-1e30, lt=1e30)]
Count = Annotated[int, BeforeValidator(_no_booleans)]
Name = Annotated[str, BeforeValidator(_name), Field(min_length=1, max_length=200)]
Interval = Annotated[tuple[Number, Number], BeforeValidator(_pair), AfterValidator(_ordered)]
Range = Annotated[Interval, AfterValidator(_resolvable)]
Limits = Annotated[tuple[Number | None, Number | None], BeforeValidator(_open_sides), AfterValidator(_ordered)]
Reference = Annotated[str, AfterValidator(_reference)]
_ACTION_NAMES = Annotated[list[Name], Field(min_length=1, max_length=MAX_ACTIONS)]
_ACTION_RANGES = Annotated[dict[Name, Range], Field(min_length=1, max_length=MAX_ACTION_PARTS)]


def _by_form(other: Any, forms: dict[type, Any]) -> BeforeValidator:
    """Decides by the form that was written, so that an error speaks of that form alone."""
    return BeforeValidator(
        lambda value: TypeAdapter(forms.get(type(value), other), config=Section.model_config).validate_python(value)
    )


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


ActionsGiven = Annotated[list[str] | dict[str, tuple[float, float]], _by_form(_ACTION_NAMES, {dict: _ACTION_RANGES})]
OneAction = Annotated[
    str | list[float] | dict[str, float], _by_form(Name, {list: list[Number], dict: dict[Name, Number]})
]
Names = Annotated[list[Name], BeforeValidator(_listed), Field(min_length=1, max_length=100)]


Objective = Literal["safety", "summed_margin", "failure_penalty"]


class Section(Record):
    model_config = ConfigDict(str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key, value in given.items():
            if key not in cls.model_fields:
                raise KeyProblem(f"Unknown key. {_home_of(key) or suggest(key, cls.model_fields)}", key)
            # YAML tells 0 from "0", but as names they are one.
            names = [str(name).strip() for name in value] if isinstance(value, dict) else []
            if len(set(names)) < len(names):
                raise KeyProblem("This key is a duplicate.", key, max(names, key=names.count))
        # A key with nothing after it, as when its lines are commented out, means the default.
        return {key: value for key, value in given.items() if value is not None}


class LogsConfig(Section):
    """But for the first two, these name columns."""

    files: Annotated[list[str], BeforeValidator(_listed), Field(max_length=1000)] = Field(default_factory=list)
    minari: str | None = None
    time: Name | None = None
    episode: Name | None = None
    action: Name = "action"
    reward: Name | None = None
    terminated: Name | None = None
    numbered: StrictBool = False

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.files) == bool(self.minari):
            raise ValueError("Give exactly one of files and minari.")
        if self.files and not (self.time or self.episode):
            raise ValueError("Name a time column, an episode column or both, so that no step spans two episodes.")
        return self

    def paths(self, folder: Path) -> dict[str, Path]:
        """Each file, by its name from the config's folder."""
        found: dict[Path, str] = {}
        for pattern in self.files:
            exact = [pattern] if (folder / pattern).is_file() else []
            if not (names := exact or sorted(glob.glob(pattern, root_dir=folder))):  # noqa: PTH207
                raise ShieldError(f"system.logs.files: there is no file {folder / pattern}.")
            found |= {(folder / name).resolve(): name for name in names}
        return {name: path for path, name in found.items()}


class SystemConfig(Section):
    step: Reference | None = None
    builtin: str | None = None
    env: str | None = None
    logs: LogsConfig | None = None
    kwargs: Annotated[dict[str, Any], AfterValidator(_survives_storage)] = Field(default_factory=dict)
    dt: Annotated[Number, Field(gt=0)] | None = None
    state: dict[Name, Range] = Field(default_factory=dict, max_length=MAX_OBSERVATIONS)
    periodic: list[Name] = Field(default_factory=list)
    actions: ActionsGiven | None = None
    disturbances: dict[Name, Interval] = Field(default_factory=dict, max_length=MAX_DISTURBANCES)
    noise: dict[Name, Annotated[Number, Field(ge=0)]] = Field(default_factory=dict, max_length=MAX_OBSERVATIONS)
    delay: Annotated[Count, Field(ge=0, le=MAX_DELAY)] = 0
    idle_action: OneAction | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if sum(source is not None for source in (self.step, self.builtin, self.env, self.logs)) != 1:
            raise ValueError("Give exactly one of step, builtin, env and logs.")
        if self.disturbances and self.builtin is not None:
            raise KeyProblem("A built-in plant takes none. Give a step function or an env.", "disturbances")
        needed: tuple[str, ...] = (
            () if self.env is not None else ("state",) if self.builtin else ("dt", "state", "actions")
        )
        if self.logs is not None:
            needed = () if self.logs.minari else needed[self.logs.numbered and not self.logs.time :]
            self._check_logs(self.logs)
        for key in needed:
            if not getattr(self, key):
                raise KeyProblem("This key is missing.", key)
        if self.env is not None and isinstance(self.actions, dict):
            raise KeyProblem("An env has its own bounds. List only the names: [thrust, gimbal].", "actions")
        if self.env is None and isinstance(self.actions, list) and len(self.actions) < 2:
            raise KeyProblem("List at least 2 actions. For a continuous one, write {valve: [-1, 1]}.", "actions")
        if self.actions and len(set(self.actions)) < len(self.actions):
            raise KeyProblem("Two actions have the same name.", "actions")
        if self.builtin is not None:
            self._check_builtin(self.builtin)
        for name in self.periodic:
            if name not in self.state:
                message = f"'{name}' needs its period as a range under state. {suggest(name, self.state)}"
                raise KeyProblem(message, "periodic")
        return self

    def _check_logs(self, logs: LogsConfig) -> None:
        for key in ("kwargs", "disturbances", "noise", "delay", *["actions"] * bool(logs.minari)):
            if getattr(self, key):
                raise KeyProblem("The logs are the plant as it was, so this cannot be set. Remove it.", key)
        if logs.numbered and (len(self.state) != 1 or any(side % 1 for side in next(iter(self.state.values())))):
            raise KeyProblem("Numbered states are one column, with its first and last number.", "state")

    def _check_builtin(self, name: str) -> None:
        if name not in BUILTINS:
            raise KeyProblem(f"Unknown plant. {suggest(name, BUILTINS)}", "builtin")
        if list(self.state) != BUILTINS[name].state:
            raise KeyProblem(f"Expected {', '.join(BUILTINS[name].state)}, in this order.", "state")
        for key in ("dt", "actions"):
            if getattr(self, key) is not None:
                raise KeyProblem("A built-in plant sets this itself. Remove it.", key)

    def names_state(self) -> bool:
        """Whether `state` names every value, rather than giving an env's ranges by index."""
        return self.env is None or not all(name.isdecimal() for name in self.state)


class LearnerConfig(Section):
    kind: Literal["auto", "deep", "tabular", "sac", "reinforce"] = "auto"
    rounds: Annotated[Count, Field(ge=1, le=100_000)] = 30
    final_gamma: Annotated[Number, Field(ge=0.9, lt=1)] = 0.99999
    hidden: list[Annotated[Count, Field(ge=4, le=1024)]] = Field(default=[64] * 5, min_length=1, max_length=8)
    grid: list[Annotated[Count, Field(ge=2)]] | None = None
    action_noise: Annotated[Number, Field(ge=0, le=0.5)] | None = None
    objective: Objective = "safety"
    device: Name = "cpu"


class ClaimConfig(Section):
    failure_rate: Annotated[Number, Field(ge=1e-7, lt=1)] = 1e-3
    horizon: Annotated[Count, Field(ge=1, le=1_000_000)] = 1000
    confidence: Annotated[Number, Field(ge=0.5, lt=1)] = 0.99
    clearance: Annotated[Number, Field(ge=0, lt=1)] = 0.1
    min_admitted: Annotated[Number, Field(gt=0, le=1)] = 0.01
    episodes: Annotated[Count, Field(ge=5, le=10**8)] | None = None


class OverrideConfig(Section):
    mode: Mode | None = None
    max_fall: Annotated[Number, Field(gt=0, lt=1)] = 0.2
    hold_steps: Annotated[Count, Field(ge=0, le=1_000_000)] = 0


class BarrierConfig(Section):
    source: Literal["auto", "table", "model", "episodes"] = "auto"
    budget: Annotated[Count, Field(ge=0, le=MAX_BUDGET)] = 0
    rarest: Annotated[Number, Field(ge=1e-6, le=1)] = 0.05
    risk: Annotated[Number, Field(ge=1e-100, lt=1)] = 1e-6
    grid: list[Annotated[Count, Field(ge=1)]] | None = None
    max_steps: Annotated[Count, Field(ge=1)] = 5_000_000
    allow_empty: StrictBool = False


class DamageSection(DamageRule, Section):
    pass


class LoggedDamage(Section):
    column: Name

    def __call__(self, observation: Any, action: Any, reward: Any, reached: Any, terminated: Any) -> Any:
        return reward < 0


def _damage(value: Any) -> Any:
    """Decided here, so that an error speaks of the form that was meant and not of both."""
    if isinstance(value, str):
        return _reference(value)
    if isinstance(value, LoggedDamage) or (isinstance(value, dict) and "column" in value):
        return LoggedDamage.model_validate(value)
    return DamageRule(**dict(DamageSection.model_validate(value)))


class Config(Section):
    system: SystemConfig
    constraints: dict[Name, Limits] = Field(default_factory=dict)
    margin: Annotated[str, AfterValidator(_margin)] | None = None
    simulator_margin: Reference | None = None
    no_contact: dict[Name, Names] = Field(default_factory=dict, max_length=100)
    safe_ending: Annotated[StrictBool | str, AfterValidator(_flag_or_reference)] = False
    damage: Annotated[str | DamageRule | LoggedDamage, BeforeValidator(_damage)] | None = None
    starts: dict[Name, Interval] = Field(default_factory=dict)
    emergency_action: OneAction | None = None
    override: OverrideConfig = OverrideConfig()
    learner: LearnerConfig = LearnerConfig()
    barrier: BarrierConfig = BarrierConfig()
    claim: ClaimConfig = ClaimConfig()

    @model_validator(mode="before")
    @classmethod
    def _margin_among_constraints(cls, given: Any) -> Any:
        """`margin` may stand at the top or under `constraints`."""
        limits = given.get("constraints") if isinstance(given, dict) else None
        if not isinstance(limits, dict) or not isinstance(limits.get("margin"), str):
            return given
        if given.get("margin") is not None:
            raise KeyProblem("margin is given twice.", "constraints", "margin")
        rest = {name: pair for name, pair in limits.items() if name != "margin"}
        return {**given, "constraints": rest, "margin": limits["margin"]}

    @model_validator(mode="before")
    @classmethod
    def _disturbances_at_the_top(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "disturbances" not in given or not isinstance(given.get("system"), dict):
            return given
        if given["system"].get("disturbances"):
            raise KeyProblem("disturbances are given twice.", "disturbances")
        rest = {key: value for key, value in given.items() if key != "disturbances"}
        return rest | {"system": given["system"] | {"disturbances": given["disturbances"]}}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.damage is None and self.barrier != BarrierConfig():
            raise KeyProblem("A barrier is learned from `damage`, which is missing.", "barrier")
        if self.damage is not None and self.safe_ending:
            raise KeyProblem("`damage` already judges each ending. Remove this.", "safe_ending")
        for key in ("noise", "delay"):
            if self.damage is not None and getattr(self.system, key):
                raise KeyProblem("A barrier needs exact and timely readings. Give constraints instead.", "system", key)
        logs = self.system.logs
        if isinstance(self.damage, LoggedDamage) and not (logs and logs.files):
            raise KeyProblem("Only logs in files have columns.", "damage", "column")
        if logs and self.starts:
            raise KeyProblem("With logs, episodes start at logged states. Remove this.", "starts")
        if logs and logs.files and isinstance(rule := self.damage, DamageRule):
            for key, used in (("reward", rule.reward_at_most is not None), ("terminated", rule.terminated)):
                if used and not getattr(logs, key):
                    raise KeyProblem(f"This rule needs a column named under system.logs.{key}.", "damage")
        if self.system.env is None:
            for key in ("simulator_margin", "no_contact"):
                if getattr(self, key):
                    raise KeyProblem("Only an env has a simulator to read. Give `margin`.", key)
        if self.system.env is None and not (logs and (logs.minari or logs.terminated)):
            if not self.constraints and self.margin is None and self.damage is None:
                raise KeyProblem("Give limits by name, or a margin function, or `damage`.", "constraints")
            if isinstance(self.damage, DamageRule) and not logs:
                raise KeyProblem("A step function has no rewards or terminations. Give file.py:name.", "damage")
            if self.safe_ending:
                raise KeyProblem("Only an env has endings of its own.", "safe_ending")
        # An env's starts name joints, and not values of the observation.
        starts = self.starts if self.system.env is None else {}
        for section, entries in (("constraints", self.constraints), ("starts", starts)):
            for name, pair in entries.items():
                if name in self.system.state:
                    self.check_within_region(section, name, pair, self.system.state[name])
                # An env's values have other names too, which are known once it is made.
                elif self.system.env is None and self.system.state:
                    raise KeyProblem(f"No such state. {suggest(name, self.system.state)}", section, name)
        return self

    def check_within_region(
        self, section: str, name: str, pair: tuple[float | None, float | None], bounds: tuple[float, float]
    ) -> None:
        (low, high), (first, last) = bounds, pair
        if section == "constraints" and name in self.system.periodic:
            if first is None or last is None or last - first >= high - low:
                raise KeyProblem("Limits on an angle need both sides, less than a period apart.", section, name)
        elif any(side is not None and not low <= side <= high for side in pair):
            raise KeyProblem(
                f"The region [{low:g}, {high:g}] does not contain this. Widen system.state.{name}.", section, name
            )

    def has_value(self) -> bool:
        """With `damage` and no constraints, a shield is a barrier alone."""
        return self.damage is None or self.has_constraints()

    def has_constraints(self) -> bool:
        return bool(self.constraints or self.margin or self.simulator_margin or self.no_contact)

    def check_exportable(self) -> None:
        if self.learner.objective != "safety":
            raise ShieldError(
                f"learner.objective: {self.learner.objective} is a baseline, whose value says nothing of safety, "
                "so it makes no shield. Measure its policy with `shield sweep --no-export`."
            )

    def code(self) -> list[str]:
        """The user's code that this config names. Gymnasium imports the part of an id before a colon."""
        env = self.system.env if ":" in (self.system.env or "") else None
        margin = None if self.margin in BUILTIN_MARGINS else self.margin
        named = self.system.step, env, margin, self.simulator_margin, self.safe_ending, self.damage
        return [name for name in (*named, self.system.kwargs.get("xml_file")) if isinstance(name, str)]

    def code_files(self, folder: Path) -> dict[str, Path]:
        files = {name: file_of(name, folder) for name in filter(is_reference, self.code())}
        if (model := self.model_file(folder)) is not None:
            files[self.system.kwargs["xml_file"]] = model
        return files | (self.system.logs.paths(folder) if self.system.logs else {})

    def code_digests(self, folder: Path) -> dict[str, str]:
        return {name: _digest(file) for name, file in self.code_files(folder).items()}

    def model_file(self, folder: Path) -> Path | None:
        """The user's MuJoCo model, if `xml_file` is found from the config. Gymnasium would look elsewhere."""
        name = self.system.kwargs.get("xml_file")
        return (folder / name).resolve() if isinstance(name, str) and (folder / name).is_file() else None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _home_of(key: object) -> str | None:
    """Where a key belongs, if it is valid in another place."""
    for name, field in Config.model_fields.items():
        if key == name:
            return "It belongs at the top level, with no indent."
        if key in getattr(field.annotation, "model_fields", ()):
            return f"It belongs under {name}, as {name}.{key}."
    return None
