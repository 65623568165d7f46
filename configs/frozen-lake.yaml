# Gymnasium's slippery 8x8 lake. The barrier is solved exactly from its transition table.
system:
  env: FrozenLake-v1
  kwargs: {map_name: 8x8, is_slippery: true}
  actions: [left, down, right, up]
damage: {terminated: true, reward_at_most: 0}   # a hole: an ending with no reward
