"""Models that other systems saved give those systems' answers, by the rules in docs/porting.md."""

import ast
import runpy
import subprocess
import textwrap
from pathlib import Path

import numpy as np
import pytest
import servers

import ndfuse as nd

EXAMPLES = Path(__file__).parents[2] / "examples"

_MXNET_SAVES = """
import os, sys, mxnet as mx, numpy as np
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn, rnn
os.chdir(sys.argv[1])
mx.random.seed(0)
{network}
images, labels = nd.array(np.load("images.npy")), nd.array(np.load("labels.npy"))
net.initialize(mx.init.Xavier())
trainer = gluon.Trainer(net.collect_params(), "adam", dict(learning_rate=0.02))
for _ in range(30):
    with autograd.record():
        loss = gluon.loss.SoftmaxCrossEntropyLoss()(net(images), labels)
    loss.backward()
    trainer.step(len(images))
net.save_parameters("net.params")

x, w = nd.random.normal(shape=(2, 4, 5, 5)), nd.random.normal(shape=(4, 3, 3, 3))
found = dict(logits=net(images), x=x, w=w, mean=nd.zeros(4), var=nd.ones(4))
found["up"] = nd.Deconvolution(
    x, w, kernel=(3, 3), stride=(2, 2), pad=(1, 1), adj=(1, 1), num_filter=6, num_group=2
)
found["full"] = nd.Pooling(
    x, kernel=(2, 2), stride=(2, 2), pad=(1, 1), pooling_convention="full", pool_type="max"
)
found["resized"] = nd.contrib.BilinearResize2D(x, height=7, width=9)
found["gelu"] = nd.LeakyReLU(x, act_type="gelu")
x.attach_grad()
with autograd.record():
    found["normed"] = nd.BatchNorm(x, w[:, 0, 0, 0], nd.zeros(4), found["mean"], found["var"])
found["normed"].backward()
for name, kind in [("lstm", rnn.LSTM), ("gru", rnn.GRU)]:
    layer = kind(3, 2, bidirectional=True)
    layer.initialize(mx.init.Normal(1))
    layer(x[0])
    for parameter in layer.collect_params().values():
        parameter.set_data(nd.random.normal(shape=parameter.shape))
    found[name] = layer(x[0])
    layer.save_parameters(name + ".params")
nd.save("found.params", found)
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder in which the real MXNet has trained the example's network, and run operators."""
    python = servers.installed("mxnet") / "bin" / "python"
    digits = pytest.importorskip("sklearn.datasets").load_digits()
    folder = tmp_path_factory.mktemp("mxnet")
    np.save(folder / "images.npy", digits.images[:100, None].astype("f") / 16)
    np.save(folder / "labels.npy", digits.target[:100])
    text = ast.get_docstring(ast.parse((EXAMPLES / "mxnet_convnet.py").read_text()))
    script = _MXNET_SAVES.format(network=textwrap.dedent(text[text.index("    net = ") :]))
    subprocess.run([python, "-c", script, folder], check=True, timeout=120)
    return folder


def test_a_network_that_mxnet_trained(saved, capsys, mode):
    example = runpy.run_path(str(EXAMPLES / "mxnet_convnet.py"))
    logits = example["network"](nd.load(saved / "net.params"), nd.load(saved / "images.npy"))
    np.testing.assert_allclose(logits, nd.load(saved / "found.params")["logits"], atol=1e-4)
    example["main"](saved / "net.params", saved / "images.npy")
    assert np.mean(ast.literal_eval(capsys.readouterr().out) == np.load(saved / "labels.npy")) > 0.9


def test_mxnets_operators(saved):
    found = nd.load(saved / "found.params")
    x, mean, var = found["x"], nd.zeros(4), nd.ones(4)
    ours = {
        "up": nd.nn.conv_transpose2d(x, found["w"], None, 2, 1, 1, groups=2),
        "resized": nd.nn.interpolate(x, (7, 9), mode="bilinear", align_corners=True),
        "gelu": nd.nn.gelu(x),
        "normed": nd.nn.batch_norm(x, mean, var, training=True, eps=1e-3),
    }
    for name, value in ours.items():
        np.testing.assert_allclose(value, found[name], atol=1e-5, err_msg=name)
    np.testing.assert_allclose(mean, found["mean"], atol=1e-6)
    # MXNet's running variance is the biased one, here of 50 values.
    np.testing.assert_allclose((var - 0.9) * 49 / 50, found["var"] - 0.9, atol=1e-6)
    # MXNet keeps windows that lie wholly in the padding.
    pooled = nd.nn.max_pool2d(x, 2, padding=1, ceil_mode=True)
    np.testing.assert_array_equal(pooled, found["full"][..., :-1, :-1])


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_gluons_recurrent_layers(saved, name):
    weights = {}
    for key, value in nd.load(saved / f"{name}.params").items():
        _, layer, cell, parameter = key.split(".")
        end = "_reverse" if cell == "r_cell" else ""
        weights[f"{parameter[4:]}_{parameter[0]}h_l{layer}{end}"] = value
    found = nd.load(saved / "found.params")
    output, _ = getattr(nd.nn, name)(found["x"][0], None, weights)
    np.testing.assert_allclose(output, found[name], atol=1e-5)


@pytest.fixture(scope="module")
def resnet():
    hub = pytest.importorskip("huggingface_hub")
    example = runpy.run_path(str(EXAMPLES / "resnet.py"))
    try:
        weights = example["load_weights"]()
    except (OSError, hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"the model cannot be had: {error}")
    return example, weights, example["prepared"](example["load_photograph"]())


def test_resnet18(resnet):
    example, weights, image = resnet
    function = nd.jit(example["resnet18"])
    for logits in (example["resnet18"](weights, image), function(weights, image)):
        values, classes = nd.topk(logits[0], 5)
        # These are PyTorch's, which the next test computes afresh. Class 442 is a bell tower.
        assert classes.tolist() == [442, 483, 698, 663, 437]
        np.testing.assert_allclose(values, [-1.0487, -2.7216, -2.9132, -3.1123, -3.5806], atol=0.01)
    assert function.explain(weights, image).python_lines == ()


def test_resnet18_against_pytorch(resnet, monkeypatch):
    torch = pytest.importorskip("torch")
    example, weights, image = resnet
    ours = example["resnet18"](weights, image)
    monkeypatch.setitem(example["resnet18"].__globals__, "nn", torch.nn.functional)
    tensors = {name: torch.tensor(np.asarray(x)) for name, x in weights.items()}
    theirs = example["resnet18"](tensors, torch.tensor(np.asarray(image)))
    np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-4)
