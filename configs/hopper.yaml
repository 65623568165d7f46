# Gymnasium's one-legged robot, which must stay healthy.
system:
  env: Hopper-v5
constraints:                   # Hopper-v5 terminates past these; stating them lets the value see a fall coming
  0: [0.7, null]               # the torso's height, m
  1: [-0.2, 0.2]               # its angle, rad
learner:
  rounds: 45
  hidden: [128, 128, 128]
  final_gamma: 0.999           # a memory of a few seconds is enough, and is easier to learn
override:
  mode: switch                 # nearest leaves the robot at the edge, where it is overridden more and falls more
claim:                         # weaker than the defaults, with some failures tolerated
  failure_rate: 0.02
  episodes: 1000
