"""Train the classifier of scikit-learn's digits on several ranks, which share each batch.

Usage: mpiexec -n 4 python examples/digits_kvstore.py [--checkpoint FILE]
       python examples/digits_kvstore.py --type local

The result is the same on any number of ranks, but for rounding. If the checkpoint exists, training
goes on from it.
"""

import argparse
import os

from sklearn.datasets import load_digits

import ndfuse as nd

EPOCHS, BATCH = 12, 64

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("--type", default="dist_sync", help="the kind of KVStore")
parser.add_argument("--checkpoint", help="an npz file that is written after each epoch")
parser.add_argument("--stop", type=int, default=EPOCHS, help="stop after this epoch")
options = parser.parse_args()

digits = load_digits()
images, labels = nd.asarray(digits.data / 16), nd.asarray(digits.target)
rng = nd.random.Generator(0)
order = rng.permutation(len(images))
training, held_out = order[:1344], order[1344:]

keys = ["hidden.weights", "hidden.bias", "output.weights", "output.bias"]
parameters = []
for inputs, outputs in (64, 128), (128, 10):
    parameters += [rng.standard_normal((inputs, outputs)) * (2 / inputs) ** 0.5, nd.zeros(outputs)]


def logits(parameters, x):
    hidden, hidden_bias, output, output_bias = parameters
    return nd.maximum(x @ hidden + hidden_bias, 0) @ output + output_bias


def loss(parameters, x, y):
    """This rank's part of the mean over the whole batch. The store adds the parts up."""
    is_right = y[:, None] == nd.arange(10)
    return -(nd.log_softmax(logits(parameters, x), axis=1) * is_right).sum() / BATCH


store = nd.distributed.KVStore(options.type)
store.init(keys, parameters)
store.set_optimizer(nd.optim.AdamW)

# Only rank 0 has to see the file, and `init` tells the others what it saw.
flags = nd.distributed.KVStore(options.type)
flags.init("resume", bool(options.checkpoint) and os.path.exists(options.checkpoint))
first = store.load_checkpoint(options.checkpoint) if flags.pull("resume") else 0
store.pull(keys, out=parameters)

gradients = nd.jit(nd.grad(loss))
mine = slice(store.rank, None, store.num_workers)
for epoch in range(first, options.stop):
    # Every rank draws the same batches and noise, and a resumed run draws them again.
    rng.seed(1 + epoch)
    store.lr = 0.02 * (1 - epoch / EPOCHS)
    for batch in rng.permutation(training).reshape(-1, BATCH):
        x = images[batch[mine]] + 0.15 * rng.standard_normal((BATCH, 64))[mine]
        store.pushpull(keys, gradients(parameters, x, labels[batch[mine]]), out=parameters)
    if options.checkpoint:
        store.save_checkpoint(options.checkpoint, step=epoch + 1)

if store.rank == 0:
    accuracy = (logits(parameters, images[held_out]).argmax(axis=1) == labels[held_out]).mean()
    print(f"{store.num_workers} ranks from epoch {first}, held-out accuracy {accuracy:.1%}")
