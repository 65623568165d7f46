system: {env: FrozenLake-v1}
damage: {terminated: true, reward_at_most: 0}
barrier: {source: episodes, budget: 1}
