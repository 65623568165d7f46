system:
  step: submarine.py:step
  dt: 0.5
  state:
    depth: [8, 42]
    pitch: [-0.6, 0.6]
    pitch_rate: [-0.25, 0.25]
    speed: [0.5, 3]
  actions: {rpm: [0, 1200], planes: [-0.4, 0.4]}
constraints:
  depth: [10, 40]
  pitch: [-0.5, 0.5]
  speed: [0.6, null]
