"""Physics: fields on grids, particles, orbits and other dynamical systems."""

import numpy as np

from ndfuse._bench.case import Array, Data, Namespace, Suite

# `torch.compile` cannot follow `np.s_` inside a program.
INTERIOR = np.s_[1:-1, 1:-1]
CORE = np.s_[1:-1, 1:-1, 1:-1]
ALL, INSIDE, AFTER, BEFORE = np.s_[:, 1:-1, 1:, :-1]

suite = Suite()


@suite.case(
    lambda data: [*data.normal(2, data.side(), data.side())], size=251_001, dtype=np.float64
)
def wave_equation(xp: Namespace, now: Array, before: Array) -> Array:
    for _ in range(10):
        centre = now[1:-1, 1:-1]
        laplacian = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * centre
        after = 2 * centre - before[1:-1, 1:-1] + 0.2 * laplacian
        now, before = xp.assign(before, INTERIOR, after), now
    return now, before


@suite.case(lambda data: [data.uniform(0, 1, *[data.side(3)] * 3)], size=2_146_689)
def heat_3d(xp: Namespace, heat: Array) -> Array:
    for _ in range(3):
        around = heat[2:, 1:-1, 1:-1] + heat[:-2, 1:-1, 1:-1] + heat[1:-1, 2:, 1:-1]
        around += heat[1:-1, :-2, 1:-1] + heat[1:-1, 1:-1, 2:] + heat[1:-1, 1:-1, :-2]
        heat = xp.assign(heat, CORE, heat[CORE] + 0.1 * (around - 6 * heat[CORE]))
    return heat


@suite.case(
    lambda data: [*data.uniform(0, 0.5, 2, data.side(), data.side())], size=65_536, dtype=np.float64
)
def reaction_diffusion(xp: Namespace, u: Array, v: Array) -> Array:
    def laplacian(x: Array) -> Array:
        rows = xp.roll(x, 1, axis=0) + xp.roll(x, -1, axis=0)
        return rows + xp.roll(x, 1, axis=1) + xp.roll(x, -1, axis=1) - 4 * x

    for _ in range(4):
        reaction = u * v * v
        u = u + 0.16 * laplacian(u) - reaction + 0.035 * (1 - u)
        v = v + 0.08 * laplacian(v) + reaction - 0.1 * v
    return u, v


@suite.case(
    lambda data: [data.uniform(1, 2, *[data.side()] * 2), *data.normal(2, *[data.side()] * 2)],
    size=589_824,
    dtype=np.float64,
)
def shallow_water(xp: Namespace, height: Array, u: Array, v: Array) -> Array:
    def slope(x: Array, axis: int) -> Array:
        return (xp.roll(x, -1, axis=axis) - xp.roll(x, 1, axis=axis)) / 2

    for _ in range(3):
        u = u - 0.01 * (9.81 * slope(height, 1) + 0.1 * u)
        v = v - 0.01 * (9.81 * slope(height, 0) + 0.1 * v)
        height = height - 0.01 * (slope(height * u, 1) + slope(height * v, 0))
    return height, u, v


_DIRECTIONS = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]


def _lattice(data: Data) -> list[Array]:
    side = data.side(2, 9)
    weights = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
    flow = weights * data.uniform(0.95, 1.05, side, side, 9)
    return [flow, weights, *np.array(_DIRECTIONS, np.float64).T.copy()]


@suite.case(_lattice, size=815_409, dtype=np.float64)
def lattice_boltzmann(xp: Namespace, flow: Array, weights: Array, east: Array, up: Array) -> Array:
    density = flow.sum(axis=2, keepdims=True)
    u = (flow * east).sum(axis=2, keepdims=True) / density
    v = (flow * up).sum(axis=2, keepdims=True) / density
    along = 3 * (u * east + v * up)
    balance = density * weights * (1 + along + along**2 / 2 - 1.5 * (u**2 + v**2))
    flow = flow - (flow - balance) / 0.6
    for k, (across, down) in enumerate(_DIRECTIONS):
        streamed = xp.roll(xp.roll(flow[:, :, k], across, axis=1), down, axis=0)
        flow = xp.assign(flow, (..., k), streamed)
    return flow


@suite.case(lambda data: [*data.normal(3, data.side(), data.side())], size=490_000)
def maxwell_grid(xp: Namespace, ez: Array, hx: Array, hy: Array) -> Array:
    for _ in range(4):
        hx = xp.assign(hx, (ALL, INSIDE), hx[:, 1:-1] - 0.5 * (ez[:, 2:] - ez[:, 1:-1]))
        hy = xp.assign(hy, INSIDE, hy[1:-1] + 0.5 * (ez[2:] - ez[1:-1]))
        curl = hy[1:-1, 1:-1] - hy[:-2, 1:-1] - hx[1:-1, 1:-1] + hx[1:-1, :-2]
        ez = xp.assign(ez, (INSIDE, INSIDE), ez[1:-1, 1:-1] + 0.5 * curl)
    return ez, hx, hy


@suite.case(lambda data: [data.normal(data.side(), data.side())], size=160_801, dtype=np.float64)
def conjugate_gradients(xp: Namespace, load: Array) -> Array:
    def stiffness(x: Array) -> Array:
        y = 4.5 * x
        y = xp.assign(y, AFTER, y[1:] - x[:-1])
        y = xp.assign(y, BEFORE, y[:-1] - x[1:])
        y = xp.assign(y, (ALL, AFTER), y[:, 1:] - x[:, :-1])
        return xp.assign(y, (ALL, BEFORE), y[:, :-1] - x[:, 1:])

    x, residual, direction = xp.zeros_like(load), load, load
    size = (residual * residual).sum()
    for _ in range(5):
        pushed = stiffness(direction)
        step = size / (direction * pushed).sum()
        x, residual = x + step * direction, residual - step * pushed
        size, before = (residual * residual).sum(), size
        direction = residual + size / before * direction
    return x, size


@suite.case(
    lambda data: [data.integers(2, data.side(), data.side(), dtype=np.int8)], size=16_008_001
)
def ising_energy(xp: Namespace, bits: Array) -> Array:
    spins = 2 * bits - 1
    bonds = spins * (xp.roll(spins, 1, axis=0) + xp.roll(spins, 1, axis=1))
    return -bonds.sum(), spins.sum()


@suite.case(
    lambda data: [data.integers(2, data.side(), data.side(), dtype=np.uint8)], size=1_002_001
)
def game_of_life(xp: Namespace, board: Array) -> Array:
    for _ in range(4):
        above = board[:-2, :-2] + board[:-2, 1:-1] + board[:-2, 2:]
        below = board[2:, :-2] + board[2:, 1:-1] + board[2:, 2:]
        neighbours = above + board[1:-1, :-2] + board[1:-1, 2:] + below
        alive = (neighbours == 3) | ((board[1:-1, 1:-1] == 1) & (neighbours == 2))
        board = xp.assign(board, INTERIOR, xp.astype(alive, xp.uint8))
    return board


@suite.case(
    lambda data: [data.uniform(0, 30, data.side(depth=3), 3)], size=3_000_000, dtype=np.float64
)
def lennard_jones(xp: Namespace, positions: Array) -> Array:
    offsets = positions[:, None] - positions
    offsets = offsets - 30.0 * xp.round(offsets / 30.0)
    squares = xp.sum(offsets * offsets, axis=-1)
    near = (squares > 0) & (squares < 9.0)
    sixth = (1 / xp.maximum(squares, 0.8)) ** 3
    return 0.5 * xp.sum(xp.where(near, 4 * (sixth**2 - sixth), 0.0))


@suite.case(lambda data: [*data.normal(2, data.rows(3), 3)], size=900_003, dtype=np.float64)
def lorentz_force(xp: Namespace, velocity: Array, field: Array) -> Array:
    x = velocity[:, 1] * field[:, 2] - velocity[:, 2] * field[:, 1]
    y = velocity[:, 2] * field[:, 0] - velocity[:, 0] * field[:, 2]
    z = velocity[:, 0] * field[:, 1] - velocity[:, 1] * field[:, 0]
    pushed = velocity + 0.01 * xp.stack([x, y, z], axis=1)
    return pushed, 0.5 * (pushed**2).sum()


@suite.case(
    lambda data: [data.uniform(-1, 1, data.rows(2), 2), data.normal(data.rows(2), 2)],
    size=1_000_002,
    dtype=np.float64,
)
def bouncing_particles(xp: Namespace, position: Array, velocity: Array) -> Array:
    for _ in range(4):
        radius = xp.sqrt((position**2).sum(axis=1, keepdims=True)) + 0.1
        velocity = velocity - 0.01 * position / radius**3
        position = position + 0.01 * velocity
        velocity = xp.where(abs(position) > 1, -velocity, velocity)
    return position, velocity, 0.5 * (velocity**2).sum()


@suite.case(
    lambda data: [data.uniform(0, 6.28, data.size), data.uniform(0, 0.7, data.size)],
    size=750_001,
    dtype=np.float64,
)
def kepler_orbits(xp: Namespace, mean_anomaly: Array, eccentricity: Array) -> Array:
    angle = mean_anomaly + eccentricity * xp.sin(mean_anomaly)
    for _ in range(4):
        error = angle - eccentricity * xp.sin(angle) - mean_anomaly
        angle = angle - error / (1 - eccentricity * xp.cos(angle))
    return xp.cos(angle) - eccentricity, xp.sqrt(1 - eccentricity**2) * xp.sin(angle)


@suite.case(lambda data: [*data.uniform(-9, 9, 3, data.size)], size=10_007, dtype=np.float64)
def lorenz_ensemble(xp: Namespace, x: Array, y: Array, z: Array) -> Array:
    step = 0.005
    for _ in range(8):
        dx, dy, dz = 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z
        x, y, z = x + step * dx, y + step * dy, z + step * dz
    return x, y, z


@suite.case(lambda data: [data.uniform(0.5, 1.5, 3, data.rows(3))], size=180_003, dtype=np.float64)
def epidemic_ensemble(xp: Namespace, draws: Array) -> Array:
    def rates(well: Array, ill: Array) -> Array:
        caught = 0.3 * draws[0] * well * ill
        return -caught, caught - 0.1 * draws[1] * ill

    ill = 0.01 * draws[2]
    well, peak = 1 - ill, ill
    for _ in range(8):
        a, b = rates(well, ill)
        a, b = rates(well + 0.5 * a, ill + 0.5 * b)
        well, ill = well + a, ill + b
        peak = xp.maximum(peak, ill)
    return peak.mean(), well


@suite.case(
    lambda data: [np.linspace(-2, 0.6, data.side()), np.linspace(-1.2, 1.2, data.side())],
    size=361_201,
    dtype=np.float64,
    ties=1e-4,
)
def mandelbrot(xp: Namespace, real: Array, imaginary: Array) -> Array:
    x = real[None, :] + 0 * imaginary[:, None]
    y, steps = xp.zeros_like(x) + imaginary[:, None], xp.zeros(x.shape, dtype=xp.int32)
    for _ in range(16):
        inside = x**2 + y**2 <= 4
        x, y = (
            xp.where(inside, x**2 - y**2 + real, x),
            xp.where(inside, 2 * x * y + imaginary[:, None], y),
        )
        steps += inside
    return steps
