system:
  step: pipeline.py:step
  dt: 10
  state:
    inlet: [6.95e6, 7.45e6]    # Pa
    outlet: [6.65e6, 6.95e6]   # Pa
    flow: [60, 180]            # kg/s
  actions: {demand: [60, 180]}
constraints:
  inlet: [null, 7.4e6]
  outlet: [6.7e6, 6.9e6]
