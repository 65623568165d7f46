system:
  step: reactor.py:step
  dt: 2
  state:
    vessel: [325, 375]     # K
    jacket: [280, 365]     # K
  actions: [chill, cool, warm]
  disturbances:
    feed: [-0.1, 0.2]      # K/s
constraints:
  vessel: [330, 370]
