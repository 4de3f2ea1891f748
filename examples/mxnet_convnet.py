"""Run a small convolutional network from the file that MXNet's Gluon saved.

    python examples/mxnet_convnet.py NETWORK.params IMAGES.npy

It prints each image's class. In MXNet the network is the following, and the file is from
`net.save_parameters("NETWORK.params")`. The images' shape is (batch, 1, 8, 8).

    net = nn.Sequential()
    net.add(
        nn.Conv2D(16, 3, padding=1),
        nn.BatchNorm(),
        nn.Activation("relu"),
        nn.MaxPool2D(3, 2, ceil_mode=True),
        nn.Conv2D(32, 3, padding=2, dilation=2, groups=2),
        nn.PReLU(),
        nn.AvgPool2D(3, 2, padding=1),
        nn.Dense(10),
    )
"""

import sys

import ndfuse as nd
from ndfuse import nn


def network(saved, x):
    x = nn.conv2d(x, saved["0.weight"], saved["0.bias"], padding=1)
    parts = ("running_mean", "running_var", "gamma", "beta")
    x = nn.relu(nn.batch_norm(x, *[saved[f"1.{part}"] for part in parts]))
    x = nn.max_pool2d(x, 3, 2, ceil_mode=True)
    x = nn.conv2d(x, saved["4.weight"], saved["4.bias"], padding=2, dilation=2, groups=2)
    x = nn.avg_pool2d(nn.prelu(x, saved["5.alpha"]), 3, 2, padding=1)
    # Gluon's Dense flattens its input.
    return nn.linear(x.reshape(len(x), -1), saved["7.weight"], saved["7.bias"])


def main(parameters, images):
    print(network(nd.load(parameters), nd.load(images)).argmax(1).tolist())


if __name__ == "__main__":
    main(*sys.argv[1:])
