"""DL4J's models by layer, ND4J's data sets and normalisers, and gzip around any format."""

import gzip
import io
import json
import struct
import zipfile

import numpy as np
import pytest
import samples
from samples import assert_same, loaded, saved

import ndfuse as nd
from ndfuse.cli import main

A, B = np.arange(6.0).reshape(2, 3), np.arange(2, dtype=np.float32)
JAVA_OBJECT = b"\xac\xed\0\5sr\0\x11java.lang.Runtime"


def stream(*arrays):
    return b"".join(saved(x, "nd4j") for x in arrays)


def utf(text):
    return struct.pack(">H", len(text)) + text.encode()


def normalizer(kind, rest):
    return utf("NORMALIZER") + struct.pack(">i", 1) + utf(kind) + rest


def layer(kind, **fields):
    return {"@class": f"org.deeplearning4j.nn.conf.layers.{kind}", "nin": 2, "nout": 3, **fields}


def chain(*layers):
    return {"confs": [{"layer": x, "variables": ["W"]} for x in layers]}


def model(configuration, size, **members):
    text = configuration if isinstance(configuration, str) else json.dumps(configuration)
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("configuration.json", text)
        archive.writestr("coefficients.bin", stream(np.arange(float(size))[None]))
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def shapes(found):
    return {name: x.shape for name, x in found.items() if name != "coefficients"}


def assert_all_same(found, expected):
    assert list(found) == list(expected)
    for name, x in expected.items():
        assert_same(found[name], x)


DENSE, CUSTOM = layer("DenseLayer"), {"@class": "my.own.DenseLayer", "nin": 2, "nout": 3}
GAUSSIAN = layer("variational.GaussianReconstructionDistribution")
LAYERS = [
    (layer("DenseLayer", hasBias=False, hasLayerNorm=True), {"W": (2, 3), "g": (3,)}),
    ({"rnnoutput": {"nin": 2, "nout": 3}}, {"W": (2, 3), "b": (3,)}),
    (layer("AutoEncoder"), {"W": (2, 3), "b": (3,), "vb": (2,)}),
    (layer("CenterLossOutputLayer"), {"W": (2, 3), "b": (3,), "cL": (3, 2)}),
    (layer("misc.ElementWiseMultiplicationLayer"), {"W": (2,), "b": (2,)}),
    (layer("BatchNormalization"), dict.fromkeys(("gamma", "beta", "mean", "var"), (3,))),
    (
        layer("BatchNormalization", lockGammaBeta=True, useLogStd=True),
        {"mean": (3,), "log10stdev": (3,)},
    ),
    (layer("Convolution3D", kernelSize=[4, 5, 6]), {"b": (3,), "W": (3, 2, 4, 5, 6)}),
    (layer("Deconvolution2D", kernelSize=[4, 5], hasBias=False), {"W": (2, 3, 4, 5)}),
    (layer("Deconvolution3D", kernelSize=[4, 5, 6]), {"b": (3,), "W": (4, 5, 6, 3, 2)}),
    (
        layer("DepthwiseConvolution2D", kernelSize=[4, 5], depthMultiplier=7, nout=14),
        {"b": (14,), "W": (4, 5, 2, 7)},
    ),
    (
        layer("SeparableConvolution2D", kernelSize=[4, 5], depthMultiplier=7),
        {"b": (3,), "W": (7, 2, 4, 5), "pW": (3, 14, 1, 1)},
    ),
    (layer("GravesLSTM"), {"W": (2, 12), "RW": (3, 15), "b": (12,)}),
    (
        layer("recurrent.LastTimeStep", underlying=layer("LSTM")),
        {"W": (2, 12), "RW": (3, 12), "b": (12,)},
    ),
    (
        layer("recurrent.Bidirectional", fwd=(RNN := layer("recurrent.SimpleRnn")), bwd=RNN),
        {"fW": (2, 3), "fRW": (3, 3), "fb": (3,), "bW": (2, 3), "bRW": (3, 3), "bb": (3,)},
    ),
    (layer("misc.FrozenLayer", layer=DENSE), {"W": (2, 3), "b": (3,)}),
    (layer("PReLULayer", inputShape=[4, 5, 6], sharedAxes=[2]), {"W": (4, 1, 6)}),
    (
        layer("SelfAttentionLayer", layerParams={"weightParams": {"Wq": [1, 4]}, "biasParams": {}}),
        {"Wq": (1, 4)},
    ),
    (
        layer(
            "variational.VariationalAutoencoder",
            encoderLayerSizes=[5],
            decoderLayerSizes=[6],
            outputDistribution=GAUSSIAN,
        ),
        {"e0W": (2, 5), "e0b": (5,), "pZXMeanW": (5, 3), "pZXMeanb": (3,), "pZXLogStd2W": (5, 3)}
        | {"pZXLogStd2b": (3,), "d0W": (3, 6), "d0b": (6,), "pXZW": (6, 4), "pXZb": (4,)},
    ),
]


@pytest.mark.parametrize(("given", "expected"), LAYERS)
def test_each_kind_of_layer_has_its_names_and_shapes_in_order(given, expected):
    found = loaded(model(chain(given), sum(map(np.prod, expected.values()))))
    assert list(shapes(found).items()) == [(f"0_{name}", x) for name, x in expected.items()]


def test_parameters_are_views_in_the_order_of_their_layer(mode):
    convolution = layer("ConvolutionLayer", kernelSize=[100, 100])
    found = loaded(model(chain(DENSE, convolution), 60_012))
    assert found["0_W"].tolist() == [[0, 2, 4], [1, 3, 5]]
    assert found["1_b"].tolist() == [9, 10, 11]
    assert_same(found["1_W"], np.arange(12.0, 60_012).reshape(3, 2, 100, 100))
    before = found["1_W"] + 0
    found["coefficients"] *= 2
    found["0_W"][0, 1] = -1
    assert (found["1_W"] == 2 * before).all()
    assert found["coefficients"][0, :4].tolist() == [0, 2, -1, 6]
    assert found["0_b"].name == "0_b"


def _graph(inputs, **more):
    kind = "org.deeplearning4j.nn.conf.graph.LayerVertex"
    vertices = {name: {"@class": kind, "layerConf": {"layer": DENSE}} for name in inputs}
    return {"networkInputs": ["in"], "vertexInputs": inputs, "vertices": vertices, **more}


def _vertex_order(graph):
    found = loaded(model(graph, 9 * len(graph["vertices"])))
    return [name.removesuffix("_W") for name in found if name.endswith("_W")]


def test_a_graph_takes_its_parameters_in_topological_order():
    inputs = {"out": ["a", "b"], "b": ["in"], "a": ["in"]}
    assert _vertex_order(_graph(inputs)) == ["b", "a", "out"]
    recorded = _graph(inputs, topologicalOrderStr=["in", "a", "b", "out"])
    assert _vertex_order(recorded) == ["a", "b", "out"]
    # Java's set of 15 and 16 gives 16 first, since it has 16 buckets.
    inputs = {"v1": ["in"]} | {f"v{n}": [f"v{min(n - 1, 14)}"] for n in range(2, 17)}
    assert _vertex_order(_graph(inputs))[-3:] == ["v14", "v16", "v15"]


def test_a_layer_of_an_unknown_class_is_left_flat():
    found = loaded(model(chain(DENSE, CUSTOM, DENSE), 23))
    assert found["1_flat"].tolist() == [9, 10, 11, 12, 13]
    assert found["2_b"].tolist() == [20, 21, 22]
    several = chain(CUSTOM, DENSE, CUSTOM, DENSE)
    assert shapes(loaded(model(several, 20))) == {"0..2_flat": (11,), "3_W": (2, 3), "3_b": (3,)}
    assert list(shapes(loaded(model(several, 18)))) == ["1_W", "1_b", "3_W", "3_b"]


@pytest.mark.parametrize(
    ("configuration", "cause"),
    [
        (chain(DENSE, DENSE), "its layers have 18 values, and there are 9"),
        (chain(layer("DenseLayer", nin=2**62)), "its layers have 13,835"),
        (chain(layer("DenseLayer", nin=-2)), "needs sizes of 1 or more"),
        (chain(layer("DenseLayer", nin="2")), "needs sizes of 1 or more"),
        (chain(layer("PReLULayer", inputShape=[1] * 99, sharedAxes=None)), "needs sizes"),
        (_graph({"x" * 2000: ["in"]}), "names of at most"),
        (_graph({"a": ["a"]}), "its layers have 0 values"),
        ({"confs": [7]}, "does not describe a network"),
        ([], "does not describe a network"),
        ('{"confs": [', "Expecting value"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(" " * (33 << 20), "over 32 MiB", id="long"),
    ],
)
def test_a_configuration_that_does_not_fit_is_reported(configuration, cause):
    with pytest.warns(UserWarning, match=f"left out 'configuration.json'.*{cause}"):
        assert list(loaded(model(configuration, 9))) == ["coefficients"]


def test_every_other_member_of_a_model_is_read_or_named():
    members = {
        "normalizer.bin": normalizer("STANDARDIZE", b"\0" + stream(A, B)),
        "preprocessor.bin": JAVA_OBJECT,
        "objects/labels": JAVA_OBJECT,
        "empty.txt": b"",
    }
    with pytest.warns(UserWarning, match="left out") as caught:
        found = loaded(model(chain(DENSE), 9, **members))
    assert_same(found["normalizer.features_std"], B)
    assert [str(x.message).partition("left out ")[2] for x in caught] == [
        "'preprocessor.bin', as it is a Java-serialised object, which is never loaded",
        "'objects/labels', as it is a Java-serialised object, which is never loaded",
        "'empty.txt', as it is not one of a model's arrays",
    ]


@samples.needed
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("MLPMoon_model.zip", "0_W 0_b 1_W 1_b"),
        ("080_ModelSerializer_Regression_LSTM_1.zip", "0_W 0_RW 0_b 1_WF 1_RWF 1_bF 1_WB"),
        ("CustomLayerExample_100b6_half.bin", "0_W 0_b 1_flat 2_W 2_b"),
    ],
)
def test_a_real_model_divides_into_its_layers(name, expected, capsys):
    found = nd.load(path := samples.FOLDER / "nd4j" / name)
    flat, _, *parts = found.values()
    assert " ".join(list(found)[2:]).startswith(expected)
    assert_same(nd.concat([x.ravel("F") for x in parts]), flat[0])
    assert main(["info", "--json", str(path)]) == 0
    listed = json.loads(capsys.readouterr().out)["arrays"]
    assert [tuple(x["shape"]) for x in listed] == [x.shape for x in found.values()]


TARGETS = struct.pack(">2d", -1, 2)
NORMALIZERS = [
    (
        "STANDARDIZE",
        b"\1" + stream(A, B, B, A),
        "features_mean features_std labels_mean labels_std",
    ),
    ("MIN_MAX", b"\0" + TARGETS + stream(A, B), "target_min target_max features_min features_max"),
    ("IMAGE_MIN_MAX", TARGETS + struct.pack(">d", 255), "target_min target_max max_pixel"),
    (
        "MULTI_STANDARDIZE",
        struct.pack(">?2i", False, 2, -1) + stream(A, B, B, A),
        "features_0_mean features_0_std features_1_mean features_1_std",
    ),
    (
        "MULTI_MIN_MAX",
        struct.pack(">?2i", True, 1, 1) + TARGETS + stream(A, B, B, A),
        "target_min target_max features_0_min features_0_max labels_0_min labels_0_max",
    ),
    (
        "MULTI_HYBRID",
        struct.pack(">3i", 1, 4, 2)
        + stream(A, B)
        + struct.pack(">6i2di", 0, 1, 0, 1, 4, 2, -1, 2, 0),
        "features_4_min features_4_max features_4_target_min features_4_target_max",
    ),
]


@pytest.mark.parametrize(("kind", "rest", "names"), NORMALIZERS, ids=[x[0] for x in NORMALIZERS])
def test_a_normalizer_loads_by_name(kind, rest, names):
    found = loaded(normalizer(kind, rest))
    assert list(found) == names.split()
    values = [x.tolist() for x in found.values()]
    assert [x for x in values if type(x) is float] in ([], [-1, 2], [-1, 2, 255])
    arrays = [x for x in values if type(x) is list]
    assert arrays == [x.tolist() for x in (A, B, B, A)][: len(arrays)]


def test_a_custom_normalizer_or_a_java_object_is_refused():
    with pytest.raises(nd.FormatError, match=r"only 'my\.Reader' can read"):
        loaded(normalizer("CUSTOM", utf("my.Reader") + b"anything"))
    with pytest.raises(nd.FormatError, match="Java-serialised object, which is never loaded"):
        loaded(JAVA_OBJECT)


DATASET = b"\x13" + stream(A, B, B)
MULTI = struct.pack(">4i", 2, 1, 2, 0) + stream(A, B, A, np.float32([-1]), B)


def test_a_dataset_is_read_and_written_as_nd4j_does():
    expected = {"features": A, "labels": B, "labels_mask": B}
    assert_all_same(loaded(DATASET), expected)
    assert saved(dict(reversed(expected.items())), "nd4j_dataset") == DATASET
    expected = {"features_0": A, "features_1": B, "labels_0": A, "features_mask_1": B}
    assert_all_same(loaded(MULTI), expected)
    assert saved(expected, "nd4j_multi_dataset") == MULTI


def test_labels_that_are_the_features_share_their_memory():
    found = loaded(b"\5" + stream(A))
    found["features"] += 1
    assert_same(found["labels"], A + 1)


def test_metadata_is_named_and_never_loaded():
    for data in (b"\x33" + DATASET[1:] + JAVA_OBJECT, MULTI + b"\0\0\0\1" + JAVA_OBJECT):
        with pytest.warns(UserWarning, match="left out 'metadata', as it is a Java-serialised"):
            assert len(loaded(data)) in (3, 4)


@pytest.mark.parametrize(
    ("arrays", "format", "message"),
    [
        ({"features": A, "x": B}, "nd4j_dataset", "needs the names features, labels"),
        ({"features": A, "labels": B[:0]}, "nd4j_dataset", "at least one element"),
        ({}, "nd4j_dataset", "at least one array"),
        ({"features": A}, "nd4j_multi_dataset", "needs names like features_0"),
        ({"features_1": A}, "nd4j_multi_dataset", "features_0 is missing"),
        ({"features_0": A, "labels_mask_0": B}, "nd4j_multi_dataset", "labels_0 is missing"),
    ],
)
def test_a_dataset_that_nd4j_could_not_use_is_refused_before_any_byte(arrays, format, message):
    with pytest.raises(ValueError, match=message):
        nd.save(file := io.BytesIO(), arrays, format)
    assert not file.getvalue()


def test_every_truncation_and_a_false_count_are_errors():
    files = [DATASET, MULTI, gzip.compress(b"1,2\n3,4\n")]
    for data in files + [normalizer(kind, rest) for kind, rest, _ in NORMALIZERS]:
        for size in set(range(1, len(data))) - {4}:
            with pytest.raises(nd.FormatError):
                loaded(data[:size])
    with pytest.raises(nd.FormatError, match="16,777,215 arrays of features"):
        loaded(b"\0\xff\xff\xff" + MULTI[4:])


def test_gzip_is_seen_through(tmp_path):
    text = b"shop;units\nNorth;1,5\n"
    assert loaded(gzip.compress(text), columns=["units"]).tolist() == [[1.5]]
    assert loaded(gzip.compress(b"1\t2\n") + gzip.compress(b"3\t4\n"), "tsv").shape == (2, 2)
    assert_same(nd.decode(gzip.compress(saved(A))), A)
    for name, start in (("a.csv.gz", b"x,y,z\n"), ("a.TSV.GZ", b"x\ty\tz\n")):
        nd.save(path := tmp_path / name, A, header=list("xyz"))
        assert gzip.decompress(path.read_bytes()).startswith(start)
        assert_same(nd.load(path), A)
    with pytest.raises(ValueError, match="it is compressed"):
        nd.load(path, mmap=True)


def test_bad_gzip_is_refused():
    data = gzip.compress(b"1,2\n")
    for bad, message in (
        (data[:-8] + bytes(4) + data[-4:], "CRC check failed"),
        (data + b"junk", "truncated or damaged"),
        (gzip.compress(data), "gzip data inside gzip data"),
        (gzip.compress(b"0,0\n" * 2**18) * 100, "over 200 times its size"),
    ):
        with pytest.raises(nd.FormatError, match=message):
            loaded(bad)
