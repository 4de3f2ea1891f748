"""Drive SciPy's optimisers with ndfuse's gradient, and with its products by the Hessian."""

import numpy as np
from scipy.optimize import minimize

import ndfuse as nd


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


# Both take SciPy's NumPy arrays as they are, with no copy.
first_order = nd.jit(nd.value_and_grad(rosenbrock))
second_order = nd.jit(nd.grad(lambda x, v: nd.grad(rosenbrock)(x) @ v))


def value_and_gradient(x):
    value, gradient = first_order(x)
    return value.item(), np.array(gradient)


def hessian_times(x, v):
    return np.array(second_order(x, v))


start = np.zeros(100)
quasi_newton = minimize(value_and_gradient, start, jac=True, method="L-BFGS-B")
newton = minimize(value_and_gradient, start, jac=True, hessp=hessian_times, method="trust-ncg")
for name, found in (("L-BFGS-B", quasi_newton), ("trust-ncg", newton)):
    print(f"{name}: {found.nit} iterations, within {abs(found.x - 1).max():.0e} of the minimum")
