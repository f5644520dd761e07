"""Gradient descent by L-BFGS, on parameters of any shape."""

from collections.abc import Callable

import scipy

from evometric.arrays import Array


def minimize_lbfgs(
    objective: Callable[[Array], tuple[float, Array]], x0: Array, n_steps: int, tol: float = 1e-6
) -> tuple[Array, int]:
    """Minimize `objective`, which returns (value, gradient). Return the solution and step count."""

    def evaluate_flat(x: Array) -> tuple[float, Array]:
        value, gradient = objective(x.reshape(x0.shape))
        return value, gradient.ravel().astype(float)

    options = {"maxiter": n_steps, "maxcor": 6, "ftol": tol, "gtol": 1e-9, "maxls": 8}
    result = scipy.optimize.minimize(
        evaluate_flat, x0.ravel(), jac=True, method="L-BFGS-B", options=options
    )
    return result.x.reshape(x0.shape), result.nit
