"""The steps of a Minari dataset that is on this machine. Nothing is downloaded."""

from pathlib import Path
from typing import Any

import minari
import numpy as np

from shield.env_spaces import read_parts
from shield.errors import ShieldError
from shield.sim.user_code import blame
from shield.spaces import concatenate_parts
from shield.trainers.logs.steps import Steps, joined


def read_minari(name: str, folder: Path) -> tuple[Steps, Any, Any]:
    """`name` is a dataset's folder or its id. Also gives its observation space and its action space."""
    with blame(f"Reading the Minari dataset {name}"):
        if (folder / name / "data").is_dir():
            dataset = minari.MinariDataset(folder / name / "data")
        else:
            dataset = minari.load_dataset(name, download=False)
        parts, episodes = read_parts(dataset.observation_space), []
        for episode in dataset.iterate_episodes():
            seen, count = episode.observations, len(episode.rewards)
            rows = concatenate_parts(seen, parts, np.float64, batch=True) if parts else np.asarray(seen, float)
            rows, actions = rows.reshape(count + 1, -1), np.asarray(episode.actions)
            actions = actions.reshape(count, -1) if actions.ndim > 1 else actions
            broken = ~np.isfinite(np.column_stack([rows[:-1], rows[1:], actions, episode.rewards])).all(axis=1)
            if broken.any():
                raise ShieldError(f"{name}, episode {episode.id}, step {broken.argmax()}: a number is not finite.")
            flags = np.asarray(episode.terminations, bool), np.ones(count, bool), np.arange(count) == 0
            episodes.append(Steps(rows[:-1], actions, np.asarray(episode.rewards, float), rows[1:], *flags))
    if not episodes:
        raise ShieldError(f"The Minari dataset {name} has no episodes.")
    return joined(episodes), dataset.observation_space, dataset.action_space
