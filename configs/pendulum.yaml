# An inverted pendulum, with the dynamics, observations and actions of Gymnasium's Pendulum-v1.
system:
  builtin: pendulum
  state:                       # the region; the angle is 0 when upright
    cos: [0.84, 1]
    sin: [-0.55, 0.55]
    theta_dot: [-5, 5]         # rad/s
constraints:
  cos: [0.8660254, null]       # within 30 degrees of upright
claim:                         # stricter than the default
  failure_rate: 0.0002
