system:
  step: ferry.py:step
  dt: 0.2
  state:
    offset: [-12, 12]    # m
    drift: [-4, 4]       # m/s
  actions: [port, none, starboard]
  disturbances:
    wind: [0, 0.1]       # m/s²
    bearing: [-3.1416, 3.1416]
    wash: [-0.04, 0.04]  # m/s²
    current: [-0.2, 0.2] # m/s
    thrust: [0.35, 0.5]  # m/s²
constraints:
  offset: [-10, 10]
