# The task of Fisac et al. (2019): the cheetah starts reared up, and must keep its head and front leg off the floor.
system:
  env: HalfCheetah-v5
starts:                        # the other joints, and all speeds, are as the environment resets them
  rootz: [0.04, 0.06]          # m
  rooty: [-1.2317, -1.2117]    # rad: about -70 degrees
no_contact:
  floor: [head, fshin, ffoot]
learner:
  hidden: [128, 128, 128]
  final_gamma: 0.999           # a memory of a few seconds is enough, and is easier to learn
claim:                         # weaker than the defaults, with some failures tolerated
  failure_rate: 0.02
  horizon: 200
  episodes: 1000
