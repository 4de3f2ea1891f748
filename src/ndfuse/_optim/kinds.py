"""The optimisers by name. Arguments and defaults mean what they do in PyTorch."""

from __future__ import annotations

from typing import Any

from ndfuse import pickling
from ndfuse._optim.checks import number
from ndfuse._optim.optimizer import Optimizer
from ndfuse._optim.rules import Descent, Moments


@pickling.register
class SGD(Optimizer):
    """Gradient descent: `velocity = momentum * velocity + gradient`, then `x -= lr * velocity`.

    Args:
        parameters: An array, or nested lists, tuples and dicts of them.
        weight_decay: This times the parameter is added to the gradient.
        nesterov: Step along `gradient + momentum * velocity` instead.

    >>> x = nd.asarray([1.0])
    >>> optimizer = nd.optim.SGD(x, lr=0.25, momentum=0.5)
    >>> for _ in range(2):
    ...     optimizer.step(nd.ones(1))
    >>> x.tolist()
    [0.375]
    """

    __slots__ = ()

    def __init__(
        self,
        parameters: Any,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        momentum = number(momentum, "momentum", "SGD")
        if nesterov and not momentum:
            raise ValueError("SGD: needs some momentum for nesterov=True, got 0")
        decay = number(weight_decay, "weight_decay", "SGD")
        super().__init__(parameters, lr, Descent(momentum, decay, bool(nesterov)))


@pickling.register
class Adam(Optimizer):
    """Adam: steps of `lr` times the gradient's running mean over its running root mean square.

    Args:
        parameters: An array, or nested lists, tuples and dicts of them.
        betas: The share of the mean, and of the mean square, that each step keeps.
        eps: Added to the root mean square.
        weight_decay: This times the parameter is added to the gradient.

    >>> x = nd.asarray([1.0, 1.0])
    >>> nd.optim.Adam(x, lr=0.5).step(nd.asarray([100.0, -0.1]))
    >>> [round(value, 4) for value in x.tolist()]
    [0.5, 1.5]
    """

    __slots__ = ()

    def __init__(
        self,
        parameters: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        name = type(self).__name__
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise TypeError(f"{name}: needs two numbers for betas, got {betas!r}")
        first, second = (number(beta, "betas", name, below=1) for beta in betas)
        eps, decay = number(eps, "eps", name), number(weight_decay, "weight_decay", name)
        rule = Moments(first, second, eps, decay, is_decoupled=isinstance(self, AdamW))
        super().__init__(parameters, lr, rule)


@pickling.register
class AdamW(Adam):
    """Adam whose weight decay is not part of the gradient: `x *= 1 - lr * weight_decay`.

    >>> x = nd.asarray([8.0])
    >>> nd.optim.AdamW(x, lr=0.5, weight_decay=0.5).step(nd.zeros(1))
    >>> x.tolist()
    [6.0]
    """

    __slots__ = ()

    def __init__(
        self,
        parameters: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(parameters, lr, betas, eps, weight_decay)
