system: {env: CartPole-v1}
constraints: {0: [-2.4, 2.4], 2: [-0.20943951, 0.20943951]}
