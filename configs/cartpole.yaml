# A pole on a cart, with the dynamics, observations and actions of Gymnasium's CartPole-v1.
system:
  builtin: cartpole
  state:                       # the region: wide enough to hold the paths that recover
    x: [-2.6, 2.6]             # m
    x_dot: [-5, 5]             # m/s
    theta: [-0.25, 0.25]       # rad
    theta_dot: [-4, 4]         # rad/s
constraints:                   # CartPole-v1 terminates past these
  x: [-2.4, 2.4]
  theta: [-0.20943951, 0.20943951]   # 12 degrees
starts:                        # the box of Fisac et al. (2019)
  x: [-2.4, 2.4]
  x_dot: [-2, 2]
  theta: [-0.20943951, 0.20943951]
  theta_dot: [-0.87266463, 0.87266463]   # 50 degrees/s
claim:                         # stricter than the defaults, for a few points of coverage
  failure_rate: 0.0002
  clearance: 0.25
