# The task of Fisac et al. (2019), with the observations and actions of Gymnasium's LunarLander-v3.
# Unlike that one, this lander has level ground and steady engines.
system:
  builtin: lunar-lander
  state:                       # the region, in the units of the observation
    x: [-0.9, 0.9]             # 10 m; the window ends at 1
    y: [-0.04, 1.2]            # 6.67 m above standing on the pad; lower than this, the hull is on the ground
    x_dot: [-1.8, 1.8]         # 5 m/s
    y_dot: [-1.3, 1.3]         # 7.5 m/s
    theta: [-2.2, 2.2]         # rad
    theta_dot: [-1.8, 1.8]     # 2.5 rad/s
    leg_1: [0, 1]              # 1 on the ground
    leg_2: [0, 1]
margin: lunar-lander           # fly clear of the edges, or land gently and upright on the pad
starts:                        # the paper's: anywhere, at up to 4 m/s each way, 90 degrees and 50 degrees/s
  x_dot: [-0.8, 0.8]
  y_dot: [-0.53333333, 0.53333333]
  theta: [-1.57079633, 1.57079633]
  theta_dot: [-0.34906585, 0.34906585]
  leg_1: [0, 0]
  leg_2: [0, 0]
learner:
  hidden: [96, 96, 96, 96]     # six states need more than the default
  rounds: 60
claim:                         # weaker than the default, with some failures tolerated
  failure_rate: 0.004
  episodes: 10000
