# The ground truth's view of the shipped pendulum.
system:
  step: pendulum_angle.py:step
  dt: 0.05
  state: {angle: [-0.6, 0.6], spin: [-5, 5]}
  actions: {torque: [-2, 2]}
constraints:
  angle: [-0.52359878, 0.52359878]
