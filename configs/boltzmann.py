import numpy as np

from evometric import register_selector


@register_selector("boltzmann")
def select_boltzmann(errors, n_parents, rng, temperature=1.0):
    """Select with probabilities that decay exponentially with the error, in standard deviations."""
    weights = np.exp((errors.min() - errors) / (temperature * errors.std() + 1e-12))
    return rng.choice(len(errors), n_parents, p=weights / weights.sum())
