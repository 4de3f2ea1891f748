"""The methods and properties that people who come from DJL, MXNet and ND4J reach for."""

from ndfuse._core.handle import Handle


class PortedMethods(Handle):
    """The half of `NDArray` that NumPy's arrays do not have."""

    __slots__ = ()
