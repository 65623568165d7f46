system:
  step: maglev.py:step
  dt: 0.0005
  state:
    gap: [0.004, 0.014]
    speed: [-0.5, 0.5]
    current: [0, 2.2]
  actions: [none, half, full]
constraints:
  gap: [0.005, 0.013]
