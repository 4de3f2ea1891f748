"""The operators of neural networks, as in `torch.nn.functional`. `docs/nn.md` is the manual."""

from ndfuse._nn.attention import scaled_dot_product_attention
from ndfuse._nn.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from ndfuse._nn.layers import dropout, embedding, gelu, linear, prelu, relu, silu
from ndfuse._nn.losses import cross_entropy
from ndfuse._nn.normalisation import batch_norm, group_norm, layer_norm, rms_norm
from ndfuse._nn.pooling import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from ndfuse._nn.recurrent import gru, lstm
from ndfuse._nn.resampling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    interpolate,
)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "group_norm",
    "gru",
    "interpolate",
    "layer_norm",
    "linear",
    "lstm",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "prelu",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "silu",
]
