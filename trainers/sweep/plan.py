"""Which runs a sweep is made of."""

import json
import math
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from shield.errors import ShieldError
from shield.sim.config import Config
from shield.sim.config_file import load_config, parse_yaml
from shield.spaces import Record

MAX_RUNS = 10_000
FORMAT_VERSION = 1


class Request(Record):
    """The options of `shield sweep` that decide its results."""

    seeds: str = "0-4"
    settings: tuple[str, ...] = ()
    vary: tuple[str, ...] = ()
    episodes: int = 1000
    export: bool = True


class Variant(Record):
    varied: dict[str, str]
    """For each varied key, its value here, as YAML."""
    settings: list[str]
    config: Config
    code_digests: dict[str, str]


class Entry(NamedTuple):
    name: str
    variant: Variant
    seed: int


class Plan(Record):
    format_version: int = FORMAT_VERSION
    request: Request
    variants: list[Variant]

    def entries(self) -> list[Entry]:
        seeds = read_seeds(self.request.seeds)
        return [
            Entry(f"variant-{number}-" * bool(variant.varied) + f"seed-{seed}", variant, seed)
            for number, variant in enumerate(self.variants, 1)
            for seed in seeds
        ]


def make_plan(config_name: str | Path, request: Request) -> tuple[Plan, Path]:
    """Every variant's config is checked here, before anything runs. Also gives the folder of the plant's code."""
    choices = _read_choices(request.vary)
    if math.prod(map(len, choices.values())) * len(read_seeds(request.seeds)) > MAX_RUNS:
        raise ShieldError(f"This sweep is past the limit of {MAX_RUNS:,} runs. Split it.")
    variants = []
    for values in product(*choices.values()):
        varied = dict(zip(choices, values, strict=True))
        settings = [*request.settings, *(f"{key}={value}" for key, value in varied.items())]
        config, code = load_config(config_name, settings)
        if config.learner.device.startswith("cuda:"):
            raise ShieldError("learner.device: in a sweep, Ray chooses each run's GPU. Write cuda, with no number.")
        if config.system.logs is not None:
            raise ShieldError("A sweep measures each run on a simulator, and this config has only logs.")
        if request.export:
            config.check_exportable()
        variants.append(
            Variant(varied=varied, settings=settings, config=config, code_digests=config.code_digests(code))
        )
    return Plan(request=request, variants=variants), code


def read_seeds(text: str) -> list[int]:
    seeds: set[int] = set()
    for part in text.split(","):
        found = re.fullmatch(r"\s*(\d{1,18})(?:\s*-\s*(\d{1,18}))?\s*", part)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not span:
            raise ShieldError(f"--seeds takes numbers and rising ranges, such as 0-9 or 1,5,7; got '{text}'.")
        if len(seeds) + len(span) > MAX_RUNS:
            raise ShieldError(f"--seeds {text} is past the limit of {MAX_RUNS:,} runs.")
        seeds.update(span)
    return sorted(seeds)


def _read_choices(vary: Sequence[str]) -> dict[str, list[str]]:
    choices: dict[str, list[str]] = {}
    for given in vary:
        key, _, text = (part.strip() for part in given.partition("="))
        values = parse_yaml(f"[{text}]", f"--vary {key}")
        if not key or not isinstance(values, list) or not values:
            raise ShieldError(f"--vary takes key=first,second, such as learner.rounds=10,30; got '{given}'.")
        if key in choices:
            raise ShieldError(f"--vary {key} is given twice. List its values together: {key}=first,second.")
        choices[key] = list(dict.fromkeys(map(_as_yaml, values)))
    return choices


def _as_yaml(value: object) -> str:
    """A plain word stays bare, to read well in the table."""
    bare = isinstance(value, str) and re.fullmatch(r"[\w./-]+(:[\w-]+)?", value) and parse_yaml(value, "") == value
    return str(value) if bare else json.dumps(value, default=str, ensure_ascii=False)
