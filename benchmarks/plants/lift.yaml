system:
  step: lift.py:step
  dt: 0.1
  state:
    depth: [-5, 105]       # m
    speed: [-25, 25]       # m/s
  actions: {tension: [14000, 36000]}   # N
  disturbances:
    load: [2200, 2800]     # kg
    drag: [0, 150]         # N s/m
constraints:
  depth: [0, 100]
