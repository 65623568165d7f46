system:
  step: boiler.py:step
  dt: 5
  state:
    pressure: [7.0e5, 1.3e6]
    furnace: [500, 900]
    fire: [0, 4.5e6]
  actions: [none, low, medium, high]
constraints:
  pressure: [8.0e5, 1.2e6]
  furnace: [null, 850]
