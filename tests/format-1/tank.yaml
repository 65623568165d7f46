system:
  step: tank.py:step
  dt: 0.1
  state:
    level: [0, 2.2]
    inflow: [-1, 1]
  actions: [close, hold, open]
constraints:
  level: [0.2, 2.0]
