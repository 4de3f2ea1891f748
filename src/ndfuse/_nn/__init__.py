"""The operators of neural networks. `docs/nn.md` is the manual."""
