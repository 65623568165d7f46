# The corridor of Castellano et al. (2021): reach the far end without touching a wall.
system:
  env: shield/Corridor-v0
  actions: [left, down, right, up]
damage: {reward_at_most: -1}     # a bump
