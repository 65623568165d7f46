system:
  step: hoverer.py:step
  dt: 0.02
  state:
    height: [0, 4]       # m
    climb: [-6, 6]       # m/s
  actions: {thrust: [0, 18]}   # N
  disturbances:
    gust: [-2, 2]        # N
    mass: [0.9, 1.2]     # kg
constraints:
  height: [0.3, 3.7]
