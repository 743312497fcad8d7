"""Decide, for each position of a batch, whether it is an ordinary or a protected transition."""

import numpy as np

from replay_buffer_ros.sampling.native import kernel, random_fraction
from replay_buffer_ros.store import CHOSEN, Array


@kernel
def choose_strata(masses: Array, rare_fraction: float, state: Array, weights: Array) -> Array:
    """Draw each position's stratum by mass, or give CHOSEN `rare_fraction` and correct for it.

    A negative `rare_fraction` means that there is none.
    """
    ordinary, others, chosen = masses[0], masses[0] + masses[1], masses[CHOSEN]
    strata = np.zeros(len(weights), np.uint8)
    weights[:] = 1
    count, mass = len(strata), others + chosen
    if rare_fraction >= 0 and chosen > 0 and others > 0:
        count -= min(count, int(rare_fraction * count + random_fraction(state)))
        strata[count:] = CHOSEN
        weights[count:] = chosen / mass / rare_fraction
        weights[:count] = others / mass / (1 - rare_fraction)
        chosen, mass = 0.0, others
    for i in range(count if mass > ordinary else 0):
        point = random_fraction(state) * mass
        strata[i] = (point >= ordinary) + (point >= others and chosen > 0)
    return strata
