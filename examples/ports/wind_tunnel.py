"""Flow past a cylinder by the lattice Boltzmann method, with the drag and the wake's vorticity.

This is a NumPy program. Only its import was changed.
"""

import ndfuse as np

# The D2Q9 lattice: nine velocities, their weights, and the index of each one's opposite.
VELOCITY = np.array([[1, 1], [1, 0], [1, -1], [0, 1], [0, 0], [0, -1], [-1, 1], [-1, 0], [-1, -1]])
WEIGHT = np.array([1 / 36, 1 / 9, 1 / 36, 1 / 9, 4 / 9, 1 / 9, 1 / 36, 1 / 9, 1 / 36])
OPPOSITE = [VELOCITY.tolist().index((-VELOCITY[i]).tolist()) for i in range(9)]
RIGHTWARD = np.arange(9)[np.asarray([c[0] > 0 for c in VELOCITY])]
UPRIGHT = np.where(VELOCITY[:, 0] == 0)[0]
LEFTWARD = np.flatnonzero(VELOCITY[:, 0] < 0)


def macroscopic(f):
    density = np.add.reduce(f, axis=0)
    u = np.zeros((2, *density.shape))
    for i in range(9):
        u[0] += VELOCITY[i, 0] * f[i]
        u[1] += VELOCITY[i, 1] * f[i]
    u /= density
    return density, u


def equilibrium(density, u):
    speed = 3 / 2 * (u[0] ** 2 + u[1] ** 2)
    f = np.empty((9, *density.shape))
    for i in range(9):
        along = 3 * (VELOCITY[i, 0] * u[0] + VELOCITY[i, 1] * u[1])
        f[i] = density * WEIGHT[i] * (1 + along + 0.5 * along**2 - speed)
    return f


def vorticity(u, obstacle):
    curl = np.gradient(u[1], axis=0) - np.gradient(u[0], axis=1)
    np.putmask(curl, obstacle, np.nan)
    return curl


def second_difference(n):
    matrix = np.zeros((n, n))
    matrix.flat[:: n + 1] = -2
    matrix.flat[1 :: n + 1] = matrix.flat[n :: n + 1] = 1
    return matrix


def stream_function(curl):
    """Solve Poisson's equation in the eigenvectors of each axis's second difference."""
    (along_x, basis_x), (along_y, basis_y) = (
        np.linalg.eigh(second_difference(n)) for n in curl.shape
    )
    source = np.linalg.multi_dot([basis_x.T, -np.nan_to_num(curl), basis_y])
    return basis_x @ (source / np.add.outer(along_x, along_y)) @ basis_y.T


def simulate(nx, ny, steps, reynolds=120.0, inflow=0.04):
    radius = ny // 9
    viscosity = inflow * radius / reynolds
    omega = 1 / (3 * viscosity + 0.5)
    obstacle = np.fromfunction(
        lambda x, y: (x - nx // 4) ** 2 + (y - ny // 2) ** 2 < radius**2, (nx, ny)
    )
    inside = np.logical_and.reduce([np.roll(obstacle, c, (0, 1)) for c in VELOCITY])
    rim = obstacle & ~inside
    inlet = np.fromfunction(
        lambda d, x, y: (1 - d) * inflow * (1 + 1e-3 * np.sin(y / (ny - 1) * 2 * np.pi)),
        (2, nx, ny),
    )
    f = equilibrium(np.ones((nx, ny)), inlet)
    forces = []
    for step in range(steps):
        f[LEFTWARD, -1, :] = f[LEFTWARD, -2, :]
        density, u = macroscopic(f)
        u[:, 0, :] = inlet[:, 0, :]
        known = np.sum(f[UPRIGHT, 0, :], axis=0) + 2 * np.sum(f[LEFTWARD, 0, :], axis=0)
        density[0, :] = known / (1 - u[0, 0, :])
        target = equilibrium(density, u)
        back = LEFTWARD[::-1]
        f[RIGHTWARD, 0, :] = target[RIGHTWARD, 0, :] + f[back, 0, :] - target[back, 0, :]

        collided = f - omega * (f - target)
        for i in range(9):
            collided[i, obstacle] = f[OPPOSITE[i], obstacle]
        if step % 5 == 0:
            forces.append(2 * (f - WEIGHT[:, None, None]).sum((1, 2), where=rim) @ VELOCITY)
        for i in range(9):
            f[i] = np.roll(collided[i], VELOCITY[i], axis=(0, 1))
        if step % 20 == 0 and not np.all(np.isfinite(f)):
            raise FloatingPointError(f"diverged at step {step}")
    return f, obstacle, np.array(forces) / (inflow**2 * radius)


def main(nx=420, ny=180, steps=200):
    with np.errstate(over="warn"):
        f, obstacle, coefficients = simulate(nx, ny, steps)
    density, u = macroscopic(f)
    curl = vorticity(u, obstacle)
    speed = np.hypot(*u)
    core = np.unravel_index(np.nanargmax(np.abs(curl)), curl.shape)
    heading = np.unwrap(np.arctan2(u[1, nx // 2], u[0, nx // 2]))
    np.testing.assert_allclose(density.mean(), 1, atol=0.05)
    with np.printoptions(precision=3, suppress=True):
        print("drag and lift:", coefficients[-1])
    top = speed.max(where=~obstacle, initial=0)
    print(f"top speed {top:.4f}; strongest vortex at {core[0]}, {core[1]}")
    return {
        "coefficients": coefficients,
        "curl": curl,
        "heading": heading,
        "stream": stream_function(curl),
        "slowest": np.min(speed, initial=np.inf, where=~obstacle),
    }


if __name__ == "__main__":
    main()
