"""Classify a photograph with ResNet-18, run from its safetensors file.

    python examples/resnet.py [PHOTOGRAPH] [MODEL]

MODEL is a file, or a name on huggingface.co; the default is timm/resnet18.a1_in1k. The default
photograph is scikit-learn's china.jpg, by danielbuechele on Flickr (CC BY 2.0). It prints the five
likeliest ImageNet classes by number, and needs `pip install huggingface_hub scikit-learn pillow`.
"""

import sys
from pathlib import Path

import ndfuse as nd
from ndfuse import nn

MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def prepared(pixels):
    """Turn (height, width, RGB) bytes into a batch of one standardised 224 x 224 image."""
    x = nd.moveaxis(nd.asarray(pixels, nd.float32) / 255, -1, 0)[None]
    size = [round(extent * 235 / min(x.shape[2:])) for extent in x.shape[2:]]
    top, left = ((extent - 224) // 2 for extent in size)
    x = nn.interpolate(x, size, mode="bicubic", antialias=True)
    mean, deviation = (nd.asarray(v, nd.float32)[:, None, None] for v in (MEAN, DEVIATION))
    return (x[..., top : top + 224, left : left + 224] - mean) / deviation


def resnet18(weights, x):
    def layer(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        y = nn.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return nn.batch_norm(y, *[weights[f"{norm}.{part}"] for part in parts])

    x = nn.max_pool2d(nn.relu(layer(x, "conv1", "bn1", 2)), 3, stride=2, padding=1)
    for name in [f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)]:
        shrinks = f"{name}.downsample.0.weight" in weights
        y = nn.relu(layer(x, f"{name}.conv1", f"{name}.bn1", 2 if shrinks else 1))
        if shrinks:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2)
        x = nn.relu(layer(y, f"{name}.conv2", f"{name}.bn2") + x)
    return nn.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def load_weights(model="timm/resnet18.a1_in1k"):
    from huggingface_hub import hf_hub_download

    path = model if Path(model).is_file() else hf_hub_download(model, "model.safetensors")
    return dict(nd.load(path, format="safetensors").items())


def load_photograph(path=None):
    from PIL import Image
    from sklearn.datasets import load_sample_image

    return nd.asarray(Image.open(path).convert("RGB") if path else load_sample_image("china.jpg"))


def main(photograph=None, *model):
    logits = resnet18(load_weights(*model), prepared(load_photograph(photograph)))
    probabilities, classes = nd.topk(nd.softmax(logits[0]), 5)
    for number, probability in zip(classes.tolist(), probabilities.tolist(), strict=True):
        print(f"class {number}: {probability:.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
