# The shipped pendulum, with a late motor and noisy sensors.
system:
  builtin: pendulum
  state:
    cos: [0.84, 1]
    sin: [-0.55, 0.55]
    theta_dot: [-5, 5]
  delay: 2
  noise: {cos: 0.002, sin: 0.002, theta_dot: 0.02}
constraints:
  cos: [0.8660254, null]
