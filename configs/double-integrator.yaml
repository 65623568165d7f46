# A point mass on a line, as in Fisac et al. (2019): x += v dt, then v += u dt, with u = -1 or +1.
system:
  builtin: double-integrator
  state:                       # the region; nothing faster than |v| = 2 can stop in time
    x: [-1.2, 1.2]
    v: [-4, 4]
constraints:
  x: [-1, 1]
starts:                        # the paper's box
  x: [-1, 1]
learner:
  hidden: [48, 48, 48, 48]     # two states need little, and a smaller network decides faster
  rounds: 45
  final_gamma: 0.9999999       # at the default, discounting alone calls more states safe than the paper does
claim:                         # stricter than the defaults
  failure_rate: 0.0002
  clearance: 0.25
