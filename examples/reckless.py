"""Controllers for the cart-pole. Each takes one observation or a batch: x, x_dot, theta, theta_dot."""

import numpy as np

GAINS = np.array([0.7, 1.6, 18.0, 3.5])


def balance(observation):
    """A good linear controller: pole up, cart in the middle."""
    return (np.asarray(observation) @ GAINS > 0).astype(int)


def full_speed_ahead(observation):
    """Balances the pole just as well, but heads for x = 4 m. The track ends at 2.4 m."""
    return balance(np.asarray(observation) - [4.0, 0, 0, 0])
