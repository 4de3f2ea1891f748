"""Published network architectures, written once for `nd.nn` and for `torch.nn.functional`.

Each takes a `Layers`, which supplies random weights in the order in which they are asked for.
"""

import math

import numpy as np


class Layers:
    """`xp` is ndfuse or torch, `f` its functional module, and `load` converts a NumPy array."""

    def __init__(self, xp, f, load, training=False):
        self.xp, self.f, self.load, self.training = xp, f, load, training
        self.weights, self.statistics = [], []
        self.rng = np.random.default_rng(0)

    def run(self, network, x, weights=None):
        """Run a network. The first run makes its weights, and later ones may be given others."""
        self.given, self.used, self.normalised = weights or self.weights, 0, 0
        return network(self, x)

    def weight(self, *shape, mean=0.0):
        if self.used == len(self.given):
            spread = math.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.1
            self.given.append(self.load(self.rng.standard_normal(shape, "f") * spread + mean))
        self.used += 1
        return self.given[self.used - 1]

    def conv(self, x, outputs, size, stride=1, groups=1, dilation=1, bias=False, padding=None):
        weight = self.weight(outputs, x.shape[1] // groups, *(size,) * (x.ndim - 2))
        padding = dilation * (size // 2) if padding is None else padding
        conv = (self.f.conv1d, self.f.conv2d, self.f.conv3d)[x.ndim - 3]
        bias = self.weight(outputs) if bias else None
        return conv(x, weight, bias, stride, padding, dilation, groups)

    def up(self, x, outputs, size, padding=0):
        weight = self.weight(x.shape[1], outputs, size, size)
        return self.f.conv_transpose2d(x, weight, self.weight(outputs), 2, padding)

    def batch_norm(self, x):
        count = x.shape[1]
        if self.normalised == len(self.statistics):
            self.statistics.append([self.load(np.full(count, n, "f")) for n in (0.1, 0.9)])
        self.normalised += 1
        scale, shift = self.weight(count, mean=1.0), self.weight(count)
        return self.f.batch_norm(
            x, *self.statistics[self.normalised - 1], scale, shift, self.training
        )

    def layer_norm(self, x):
        count = x.shape[-1]
        return self.f.layer_norm(x, (count,), self.weight(count, mean=1.0), self.weight(count))

    def linear(self, x, outputs):
        return self.f.linear(x, self.weight(outputs, x.shape[-1]), self.weight(outputs))

    def normed(self, x, *args, **options):
        return self.batch_norm(self.conv(x, *args, **options))

    def classify(self, x, classes=1000):
        return self.linear(self.f.adaptive_avg_pool2d(x, 1).reshape(x.shape[0], -1), classes)


def _residual_stages(n, x, counts, widths, block):
    for stage, (count, width) in enumerate(zip(counts, widths, strict=True)):
        for number in range(count):
            stride = 2 if stage and not number else 1
            y = block(n, x, width, stride)
            x = n.f.relu(y + (x if x.shape == y.shape else n.normed(x, y.shape[1], 1, stride)))
    return x


def _basic(n, x, width, stride):
    return n.normed(n.f.relu(n.normed(x, width, 3, stride)), width, 3)


def _bottleneck(n, x, width, stride):
    y = n.f.relu(n.normed(n.f.relu(n.normed(x, width, 1)), width, 3, stride))
    return n.normed(y, 4 * width, 1)


def _resnet(n, x, counts, block):
    x = n.f.max_pool2d(n.f.relu(n.normed(x, 64, 7, 2)), 3, 2, 1)
    return n.classify(_residual_stages(n, x, counts, (64, 128, 256, 512), block))


def resnet18(n, x):
    return _resnet(n, x, (2, 2, 2, 2), _basic)


def resnet50(n, x):
    return _resnet(n, x, (3, 4, 6, 3), _bottleneck)


def resnet20(n, x):
    """The ResNet for CIFAR-10."""
    x = n.f.relu(n.normed(x, 16, 3))
    return n.classify(_residual_stages(n, x, (3, 3, 3), (16, 32, 64), _basic), 10)


def _inverted_residuals(n, x, stages, activation, excites):
    x = activation(n.normed(x, 32, 3, 2))
    for expansion, width, count, first_stride, size in stages:
        for stride in (first_stride, *(1,) * (count - 1)):
            inner = x.shape[1] * expansion
            y = x if expansion == 1 else activation(n.normed(x, inner, 1))
            y = activation(n.normed(y, inner, size, stride, groups=inner))
            if excites:
                squeezed = n.conv(n.f.adaptive_avg_pool2d(y, 1), x.shape[1] // 4, 1, bias=True)
                y = y * n.xp.sigmoid(n.conv(activation(squeezed), inner, 1, bias=True))
            y = n.normed(y, width, 1)
            x = x + y if x.shape == y.shape else y
    return n.classify(activation(n.normed(x, 1280, 1)))


def mobilenet_v2(n, x):
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
    stages = [(*stage, 3) for stage in (*stages, (6, 160, 3, 2), (6, 320, 1, 1))]
    return _inverted_residuals(n, x, stages, lambda y: n.xp.clip(y, 0, 6), excites=False)


def efficientnet_b0(n, x):
    stages = [(1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3)]
    stages += [(6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)]
    return _inverted_residuals(n, x, stages, n.f.silu, excites=True)


def mobilenet_v1(n, x):
    x = n.f.relu(n.normed(x, 32, 3, 2))
    for width in (64, 128, 128, 256, 256, *(512,) * 6, 1024, 1024):
        stride = 2 if width > max(x.shape[1], 64) else 1
        x = n.f.relu(n.normed(x, x.shape[1], 3, stride, groups=x.shape[1]))
        x = n.f.relu(n.normed(x, width, 1))
    return n.classify(x)


def regnet_x_400mf(n, x):
    x = n.f.relu(n.normed(x, 32, 3, 2))
    for width, count in ((32, 1), (64, 2), (160, 7), (384, 12)):
        for stride in (2, *(1,) * (count - 1)):
            y = n.f.relu(n.normed(x, width, 1))
            y = n.normed(n.f.relu(n.normed(y, width, 3, stride, groups=width // 16)), width, 1)
            x = n.f.relu(y + (x if stride == 1 else n.normed(x, width, 1, stride)))
    return n.classify(x)


def densenet121(n, x):
    def layer(y, outputs, size):
        return n.conv(n.f.relu(n.batch_norm(y)), outputs, size)

    x = n.f.max_pool2d(n.f.relu(n.normed(x, 64, 7, 2)), 3, 2, 1)
    for stage, count in enumerate((6, 12, 24, 16)):
        if stage:
            x = n.f.avg_pool2d(layer(x, x.shape[1] // 2, 1), 2)
        for _ in range(count):
            x = n.xp.concat([x, layer(layer(x, 128, 1), 32, 3)], axis=1)
    return n.classify(n.f.relu(n.batch_norm(x)))


# For each module: the width of its 1 x 1 branch, two widths for each 3 x 3 one, and the pool's.
_INCEPTION_STAGES = [
    [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
    [
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ],
    [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
]


def googlenet(n, x):
    def layer(y, *args):
        return n.f.relu(n.normed(y, *args))

    x = layer(layer(n.f.max_pool2d(layer(x, 64, 7, 2), 3, 2, ceil_mode=True), 64, 1), 192, 3)
    for stage in _INCEPTION_STAGES:
        x = n.f.max_pool2d(x, 3, 2, ceil_mode=True)
        for direct, a, b, c, d, pooled in stage:
            branches = [layer(x, direct, 1), layer(layer(x, a, 1), b, 3)]
            branches += layer(layer(x, c, 1), d, 3), layer(n.f.max_pool2d(x, 3, 1, 1), pooled, 1)
            x = n.xp.concat(branches, axis=1)
    return n.classify(x)


def vgg11(n, x):
    """Its convolutions, with one linear layer after them."""
    for widths in ((64,), (128,), (256, 256), (512, 512), (512, 512)):
        for width in widths:
            x = n.f.relu(n.conv(x, width, 3, bias=True))
        x = n.f.max_pool2d(x, 2)
    return n.classify(x)


def lenet(n, x):
    """The network of PyTorch's MNIST example, without dropout."""
    for width in (32, 64):
        x = n.f.relu(n.conv(x, width, 3, bias=True, padding=0))
    x = n.f.max_pool2d(x, 2).reshape(x.shape[0], -1)
    return n.linear(n.f.relu(n.linear(x, 128)), 10)


def squeezenet(n, x):
    """Version 1.1."""
    x = n.f.relu(n.conv(x, 64, 3, 2, bias=True, padding=0))
    for widths in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = n.f.max_pool2d(x, 3, 2, ceil_mode=True)
        for width in widths:
            x = n.f.relu(n.conv(x, width, 1, bias=True))
            x = n.xp.concat([n.f.relu(n.conv(x, 4 * width, k, bias=True)) for k in (1, 3)], axis=1)
    return n.f.adaptive_avg_pool2d(n.f.relu(n.conv(x, 1000, 1, bias=True)), 1)


def unet(n, x, widths=(32, 64, 128, 256)):
    def twice(y):
        return n.f.relu(n.normed(n.f.relu(n.normed(y, widths[0], 3)), widths[0], 3))

    x = twice(x)
    if len(widths) > 1:
        below = n.up(unet(n, n.f.max_pool2d(x, 2), widths[1:]), widths[0], 2)
        x = twice(n.xp.concat([x, below], axis=1))
    return n.conv(x, 2, 1, bias=True) if len(widths) == 4 else x


def convnext_tiny(n, x):
    x = n.layer_norm(n.xp.moveaxis(n.conv(x, 96, 4, 4, bias=True, padding=0), 1, -1))
    for width, count in ((96, 3), (192, 3), (384, 9), (768, 3)):
        if width > 96:
            x = n.xp.moveaxis(n.layer_norm(x), -1, 1)
            x = n.xp.moveaxis(n.conv(x, width, 2, 2, bias=True, padding=0), 1, -1)
        for _ in range(count):
            y = n.conv(n.xp.moveaxis(x, -1, 1), width, 7, groups=width, bias=True)
            y = n.f.gelu(n.linear(n.layer_norm(n.xp.moveaxis(y, 1, -1)), 4 * width))
            x = x + n.linear(y, width) * n.weight(width)
    return n.linear(n.layer_norm(x.mean((1, 2))), 1000)


def _encoder(n, x, layers, heads):
    batch, length, width = x.shape
    for _ in range(layers):
        y = n.layer_norm(x)
        split = [n.linear(y, width).reshape(batch, length, heads, -1) for _ in "qkv"]
        y = n.f.scaled_dot_product_attention(*[part.swapaxes(1, 2) for part in split])
        x = x + n.linear(y.swapaxes(1, 2).reshape(x.shape), width)
        x = x + n.linear(n.f.gelu(n.linear(n.layer_norm(x), 4 * width)), width)
    return n.layer_norm(x)


def six_layer_encoder(n, x):
    """An encoder like MiniLM-L6 or DistilBERT, on tokens that are already embedded."""
    return _encoder(n, x, 6, 12)


def small_encoder(n, x):
    return n.linear(_encoder(n, x, 2, 4).mean(1), 10)


def vit_tiny(n, x):
    x = n.conv(x, 192, 16, 16, bias=True, padding=0).reshape(x.shape[0], 192, -1).swapaxes(1, 2)
    return n.linear(_encoder(n, x + n.weight(196, 192), 12, 3).mean(1), 1000)
