"""Optimisers that update each parameter in one fused pass. `docs/optimisers.md` is the manual."""

from ndfuse._optim.kinds import SGD, Adam, AdamW
from ndfuse._optim.optimizer import Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]
