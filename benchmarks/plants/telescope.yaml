system:
  step: telescope.py:step
  dt: 1
  state:
    pointing: [0, 360]
    rate: [-4, 4]
    wheel: [-6500, 6500]
  periodic: [pointing]
  actions: [reverse, coast, forward]
constraints:
  wheel: [-6000, 6000]
  margin: telescope.py:margin
