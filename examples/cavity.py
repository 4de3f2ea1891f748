"""Flow in a square box whose lid slides, by the vorticity and stream function method.

This is an ordinary NumPy program. Run it with `python`, and then with `ndfuse run`.
"""

import numpy as np

N = 65
REYNOLDS = 100
END_TIME = 32.0

h = 1 / (N - 1)
dt = 0.004


def laplacian(f):
    return (f[2:, 1:-1] + f[:-2, 1:-1] + f[1:-1, 2:] + f[1:-1, :-2] - 4 * f[1:-1, 1:-1]) / h**2


def gradient(f):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h), (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


def relax(psi, omega, sweeps=20):
    """Bring the stream function up to date with the vorticity."""
    for _ in range(sweeps):
        psi[1:-1, 1:-1] += h**2 / 4 * (laplacian(psi) + omega[1:-1, 1:-1])


def set_walls(psi, omega):
    omega[0, :] = -2 * psi[1, :] / h**2
    omega[:, 0] = -2 * psi[:, 1] / h**2
    omega[:, -1] = -2 * psi[:, -2] / h**2
    omega[-1, :] = -2 * psi[-2, :] / h**2 - 2 / h


def advance(psi, omega):
    """Take one time step, and return how fast the vorticity is still changing."""
    relax(psi, omega)
    set_walls(psi, omega)
    psi_x, psi_y = gradient(psi)
    omega_x, omega_y = gradient(omega)
    rate = psi_x * omega_y - psi_y * omega_x + laplacian(omega) / REYNOLDS
    omega[1:-1, 1:-1] += dt * rate
    return np.abs(rate).max()


psi = np.zeros((N, N))
omega = np.zeros((N, N))

for step in range(1, round(END_TIME / dt) + 1):
    change = advance(psi, omega)
    if step % 2000 == 0:
        print(f"t = {step * dt:4.1f}   change {change:.2e}")

row, column = np.unravel_index(psi.argmin(), psi.shape)
print(f"The vortex is at ({column * h:.3f}, {row * h:.3f}), with psi = {psi.min():.6f}")
