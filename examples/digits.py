"""Train a classifier of scikit-learn's digits, and plot its calibration.

Usage: python examples/digits.py [PICTURE]
"""

import sys

from sklearn.datasets import load_digits

import ndfuse as nd

digits = load_digits()
images, labels = nd.asarray(digits.data / 16, nd.float32), nd.asarray(digits.target)
rng = nd.random.Generator(0)
order = rng.permutation(len(images))
training, held_out = order[:1344], order[1344:]


def layer(inputs, outputs):
    weights = rng.standard_normal((inputs, outputs), nd.float32) * (2 / inputs) ** 0.5
    return {"weights": weights, "bias": nd.zeros(outputs, nd.float32)}


def logits(layers, x):
    hidden, output = layers
    x = nd.maximum(x @ hidden["weights"] + hidden["bias"], 0)
    return x @ output["weights"] + output["bias"]


def loss(layers, x, y):
    is_right = y[:, None] == nd.arange(10)
    return -(nd.log_softmax(logits(layers, x), axis=1) * is_right).sum(axis=1).mean()


layers = [layer(64, 128), layer(128, 10)]
optimizer = nd.optim.AdamW(layers)


@nd.jit
def train(batch):
    x = images[batch]
    x += 0.15 * rng.standard_normal(x.shape, nd.float32)
    optimizer.step(nd.grad(loss)(layers, x, labels[batch]))


for epoch in range(60):
    optimizer.lr = 0.01 * (1 - epoch / 60)
    for batch in rng.permutation(training).reshape(-1, 32):
        train(batch)

probabilities = nd.softmax(logits(layers, images[held_out]), axis=1)
accuracy = (probabilities.argmax(axis=1) == labels[held_out]).mean().item()
print(f"{optimizer.parameter_count:,} parameters, held-out accuracy {accuracy:.1%}")

calibration = nd.metrics.Calibration()
calibration.update(labels[held_out], probabilities)
picture = sys.argv[1] if len(sys.argv) > 1 else "calibration.png"
calibration.plot().savefig(picture)
print(f"calibration error {calibration.expected_error():.3f}, plotted in {picture}")
