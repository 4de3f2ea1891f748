"""Time nd.nn against PyTorch on the CPU, in float32. docs/benchmarks.md has the method.

python tools/time_nn.py tuned|untuned|training [WORD ...] [--batch N] [--channels-last]
"""

import argparse
import statistics
import time
from functools import partial

import networks
import numpy as np
import torch
from networks import Layers

import ndfuse as nd

IMAGE = (3, 224, 224)


def conv(*args, **options):
    return lambda n, x: n.conv(x, *args, bias=True, **options)


def attention(**options):
    return lambda n, x: n.f.scaled_dot_product_attention(x[:, 0], x[:, 1], x[:, 2], **options)


# Each case has a network or a layer, and the shape of one sample.
TUNED = {
    "ResNet-18": (networks.resnet18, IMAGE),
    "MobileNetV2": (networks.mobilenet_v2, IMAGE),
    "VGG-11": (networks.vgg11, IMAGE),
    "U-Net": (networks.unet, (3, 128, 128)),
    "MiniLM": (networks.six_layer_encoder, (128, 384)),
    "first 7x7/2, 3-64 at 224": (conv(64, 7, 2), IMAGE),
    "3x3, 64-64 at 56": (conv(64, 3), (64, 56, 56)),
    "3x3, 512-512 at 7": (conv(512, 3), (512, 7, 7)),
    "1x1, 256-64 at 56": (conv(64, 1), (256, 56, 56)),
    "1x1, 256-1024 at 14": (conv(1024, 1), (256, 14, 14)),
    "3x3/2, 128-256 at 28": (conv(256, 3, 2), (128, 28, 28)),
    "depthwise 3x3, 144 at 56": (conv(144, 3, groups=144), (144, 56, 56)),
    "depthwise 5x5/2, 480 at 14": (conv(480, 5, 2, groups=480), (480, 14, 14)),
    "dilated 3x3, 128-128 at 32": (conv(128, 3, dilation=2), (128, 32, 32)),
    "grouped 3x3, 32 x 8 at 28": (conv(256, 3, groups=32), (256, 28, 28)),
    "transposed 4x4/2, 128-64 at 16": (lambda n, x: n.up(x, 64, 4, 1), (128, 16, 16)),
    "attention, 12 x 256 x 64": (attention(), (3, 12, 256, 64)),
    "ResNet-50": (networks.resnet50, IMAGE),
    "EfficientNet-B0": (networks.efficientnet_b0, IMAGE),
    "SqueezeNet": (networks.squeezenet, IMAGE),
    "ConvNeXt-T": (networks.convnext_tiny, IMAGE),
    "ViT-Ti": (networks.vit_tiny, IMAGE),
    "first 3x3/2, 3-32 at 299": (conv(32, 3, 2), (3, 299, 299)),
    "first 11x11/4, 3-96 at 227": (conv(96, 11, 4, padding=0), (3, 227, 227)),
    "3x3, 96-160 at 35": (conv(160, 3), (96, 35, 35)),
    "5x5, 48-64 at 35": (conv(64, 5), (48, 35, 35)),
    "1x1, 24-144 at 56": (conv(144, 1), (24, 56, 56)),
    "1x1/2, 512-1024 at 28": (conv(1024, 1, 2), (512, 28, 28)),
    "3x3/2, 64-128 at 80": (conv(128, 3, 2), (64, 80, 80)),
    "depthwise 3x3/2, 96 at 112": (conv(96, 3, 2, groups=96), (96, 112, 112)),
    "depthwise 7x7, 384 at 14": (conv(384, 7, groups=384), (384, 14, 14)),
    "dilated 3x3, 320-256 at 33": (conv(256, 3, dilation=6), (320, 33, 33)),
    "1-D 5, 80-256 at 1000": (conv(256, 5), (80, 1000)),
    "causal attention, 8 x 1024 x 64": (attention(is_causal=True), (3, 8, 1024, 64)),
}
UNTUNED = {
    "MobileNetV1": (networks.mobilenet_v1, IMAGE),
    "GoogLeNet": (networks.googlenet, IMAGE),
    "RegNetX-400MF": (networks.regnet_x_400mf, IMAGE),
    "DenseNet-121": (networks.densenet121, IMAGE),
    "DistilBERT": (networks.six_layer_encoder, (64, 768)),
    "first 6x6/2, 3-48 at 320": (conv(48, 6, 2, padding=2), (3, 320, 320)),
    "first 3x3, 3-64 at 128": (conv(64, 3), (3, 128, 128)),
    "3x3, 192-192 at 20": (conv(192, 3), (192, 20, 20)),
    "1x1, 96-576 at 19": (conv(576, 1), (96, 19, 19)),
    "1x1, 192-32 at 38": (conv(32, 1), (192, 38, 38)),
    "1x1/2, 256-512 at 50": (conv(512, 1, 2), (256, 50, 50)),
    "3x3/2, 48-96 at 104": (conv(96, 3, 2), (48, 104, 104)),
    "depthwise 3x3, 192 at 38": (conv(192, 3, groups=192), (192, 38, 38)),
    "depthwise 5x5/2, 144 at 65": (conv(144, 5, 2, groups=144), (144, 65, 65)),
    "dilated 3x3, 64-64 at 65": (conv(64, 3, dilation=4), (64, 65, 65)),
    "3-D 3x3x3, 32-32 at 20": (conv(32, 3), (32, 20, 20, 20)),
    "causal attention, 6 x 448 x 64": (attention(is_causal=True), (3, 6, 448, 64)),
}
TRAINED = {
    "MNIST network, batch 64": (networks.lenet, (64, 1, 28, 28)),
    "ResNet-20, batch 32": (networks.resnet20, (32, 3, 32, 32)),
    "encoder, batch 16": (networks.small_encoder, (16, 128, 128)),
    "ResNet-18, batch 8": (networks.resnet18, (8, *IMAGE)),
}


def race(*contestants, rounds=3, seconds=0.1):
    """Return each one's time: the best of its rounds' medians. Rounds alternate between them."""
    medians = [[] for _ in contestants]
    for _ in range(rounds):
        for run, found in zip(contestants, medians, strict=True):
            # The other library's threads spin for a while before they sleep.
            time.sleep(0.03)
            times = []
            while sum(times) < seconds:
                start = time.perf_counter()
                run()
                times.append(time.perf_counter() - start)
            found.append(statistics.median(times))
    return [min(found) for found in medians]


def check(ours, theirs):
    theirs = theirs.detach().numpy()
    np.testing.assert_allclose(np.asarray(ours), theirs, rtol=0, atol=1e-3 * abs(theirs).max())


def channels_last(data):
    x = torch.tensor(data)
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x


def inference(network, shape, load):
    data = np.random.default_rng(1).standard_normal(shape, "f")
    ours = partial(Layers(nd, nd.nn, nd.asarray).run, network, nd.asarray(data))
    theirs = partial(Layers(torch, torch.nn.functional, load).run, network, load(data))
    with torch.inference_mode():
        check(ours(), theirs())
        return race(lambda: nd.evaluate(ours()), theirs)


def training(network, shape):
    """Time a step of SGD. PyTorch's model, loss and update all go through torch.compile."""
    rng = np.random.default_rng(1)
    data, labels = rng.standard_normal(shape, "f"), rng.integers(10, size=shape[0])
    ours = Layers(nd, nd.nn, nd.asarray, training=True)
    theirs = Layers(torch, torch.nn.functional, torch.tensor, training=True)
    batch, tensors = [*map(nd.asarray, (data, labels))], [*map(torch.tensor, (data, labels))]
    nd.evaluate(ours.run(network, batch[0]))
    theirs.run(network, tensors[0])

    def our_loss(weights, x, y):
        return nd.nn.cross_entropy(ours.run(network, x, weights), y)

    @nd.jit
    def our_step(weights, x, y):
        loss, gradients = nd.value_and_grad(our_loss)(weights, x, y)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight -= 0.001 * gradient
        return loss

    @torch.compile
    def their_loss(x, y):
        return torch.nn.functional.cross_entropy(theirs.run(network, x), y)

    optimiser = torch.optim.SGD([weight.requires_grad_() for weight in theirs.weights], 0.001)
    update = torch.compile(optimiser.step)

    def their_step():
        optimiser.zero_grad()
        (loss := their_loss(*tensors)).backward()
        update()
        return loss

    for _ in range(3):
        check(our_step(ours.weights, *batch), their_step())
    return race(lambda: nd.evaluate(our_step(ours.weights, *batch), ours.weights), their_step)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["tuned", "untuned", "training"])
    parser.add_argument("words", nargs="*", help="run only the cases that have one in their name")
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--channels-last", action="store_true", help="PyTorch's quicker layout")
    options = parser.parse_args()
    load = channels_last if options.channels_last else torch.tensor
    if options.suite == "training":
        cases = {name: partial(training, *case) for name, case in TRAINED.items()}
    else:
        cases = {
            f"{name}, batch {batch}": partial(inference, network, (batch, *shape), load)
            for name, (network, shape) in (TUNED if options.suite == "tuned" else UNTUNED).items()
            for batch in options.batch
        }
    ratios = []
    print(f"{'':44} ndfuse ms  PyTorch ms  speed-up")
    for name, measure in cases.items():
        if any(word in name for word in options.words or [""]):
            ours, theirs = measure()
            ratios.append(theirs / ours)
            print(f"{name:44} {ours * 1e3:9.3f} {theirs * 1e3:11.3f} {ratios[-1]:9.2f}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
