# The unstable grid of Castellano et al. (2021). Any move may slip, so no state is almost surely safe.
system:
  env: shield/UnstableGrid-v0
  actions: [left, down, right, up]
damage: {reward_at_most: -1}     # a hole
barrier:
  allow_empty: true              # export refuses otherwise; the file reports UNRECOVERABLE everywhere
