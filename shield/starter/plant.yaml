system:
  step: plant.py:step        # found from this file's folder
  dt: 0.02                   # seconds for each step
  state:                     # the region in which the shield is trained and trusted, in your own units
    position: [-1.2, 1.2]    # m; a little past the limits
    speed: [-3.5, 3.5]       # m/s; wide enough for every path that can still recover
  actions: [left, coast, right]
  # actions: {force: [-4, 4]}          # continuous: step then gets action[B, 1]
  # kwargs: {mass: 2.5}                # passed on to step
  # disturbances: {wind: [-0.5, 0.5]}  # step then gets disturbance[B, 1] after the action
  # noise: {position: 0.002}           # the standard deviation of each sensor
  # delay: 1                           # the steps until an action takes effect

constraints:                 # what must always hold; null leaves a side open
  position: [-1, 1]

# claim:                     # what export has to show; these are the defaults
#   failure_rate: 0.001
#   horizon: 1000
