# Gymnasium's slippery cliff. The barrier is solved exactly from its transition table.
system:
  env: CliffWalking-v1
  kwargs: {is_slippery: true}
  actions: [up, right, down, left]
damage: {reward_at_most: -100}   # a fall, which sends the walker back to the start
