system:
  step: stage.py:step
  dt: 0.001
  state:
    position: [-6, 6]      # mm
    speed: [-350, 350]     # mm/s
  actions: [pull, coast, push]
constraints:
  position: [-5, 5]
