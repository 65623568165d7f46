# The shipped hopper, with something that pushes its torso to and fro.
system:
  env: Hopper-v5
  disturbances:
    push:torso:x: [-20, 20]    # N; the robot weighs 155 N
constraints:
  0: [0.7, null]
  1: [-0.2, 0.2]
learner:
  rounds: 45
  hidden: [128, 128, 128]
  final_gamma: 0.999
override:
  mode: switch
claim:
  failure_rate: 0.1
  episodes: 200
