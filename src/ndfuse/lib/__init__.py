"""Functions at the paths where NumPy keeps them, for libraries such as xarray that look there."""

from ndfuse.lib import stride_tricks

__all__ = ["stride_tricks"]
