# The shipped pendulum's task, learned from the environment itself.
system: {env: Pendulum-v1}
constraints: {0: [0.8660254, null]}
