"""What nd.nn does besides computing a formula: state, randomness, edge cases and errors."""

import naive
import numpy as np
import pytest

import ndfuse as nd
from ndfuse._basics import tuning

attention = nd.nn.scaled_dot_product_attention


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def recurrent_weights(gates, layers, ends, has_bias):
    rng, weights = np.random.default_rng(0), {}
    for layer in range(layers):
        for end in ends:
            shapes = {"weight_ih": (4 * len(ends) if layer else 3,), "weight_hh": (4,)}
            for kind, shape in (
                shapes | dict.fromkeys(["bias_ih", "bias_hh"] * has_bias, ())
            ).items():
                weights[f"{kind}_l{layer}{end}"] = rng.standard_normal((4 * gates, *shape))
    return weights


def run(name, x, states, weights, **options):
    if name == "gru":
        return nd.nn.gru(x, states and states[0], weights, **options)
    output, finals = nd.nn.lstm(x, states, weights, **options)
    return output, *finals


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_stacked_bidirectional_recurrences(name, mode):
    weights = recurrent_weights(3 + (name == "lstm"), 2, ("", "_reverse"), True)
    x, states = normal(3, 2, 3), [*normal(1 + (name == "lstm"), 4, 2, 4)]
    found = run(name, x.swapaxes(0, 1), states, weights, batch_first=True)
    found = found[0].swapaxes(0, 1), *found[1:]
    for ours, expected in zip(found, naive.recurrent(name, x, states, weights), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-12)


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_the_gradient_of_a_recurrence_under_jit(name):
    weights, x = recurrent_weights(3 + (name == "lstm"), 1, ("",), False), normal(3, 3)
    zeros = [np.zeros((1, 1, 4))] * 2

    def loss(step):
        moved = {key: w + step * normal(*w.shape) for key, w in weights.items()}
        return naive.recurrent(name, x[:, None], zeros, moved)[0].sum()

    @nd.jit
    def gradient(weights, x):
        return nd.grad(lambda w: run(name, x, None, w)[0].sum())(weights)

    given = {key: nd.asarray(w) for key, w in weights.items()}, nd.asarray(x)
    slope = sum((g * normal(*g.shape)).sum() for g in gradient(*given).values())
    assert slope.item() == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-6)
    assert gradient.explain(*given).python_lines == ()


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_recurrences_take_pytorchs_weights(name):
    torch = pytest.importorskip("torch")
    module = getattr(torch.nn, name.upper())(3, 4, 2, bidirectional=True).double()
    weights, x = {key: w.numpy() for key, w in module.state_dict().items()}, normal(5, 2, 3)
    expected = module(torch.tensor(x))[0].detach().numpy()
    np.testing.assert_allclose(run(name, x, None, weights)[0], expected, atol=1e-12)


def test_dropout_between_layers_only_in_training():
    weights, x = recurrent_weights(3, 2, ("",), True), normal(3, 2, 3)
    plain = nd.nn.gru(x, None, weights)[1]
    np.testing.assert_array_equal(nd.nn.gru(x, None, weights, dropout=1)[1], plain)
    dropped = nd.nn.gru(x, None, weights, dropout=1, training=True)[1]
    assert (dropped[0] == plain[0]).all() and (dropped[1] != plain[1]).all()


def test_dropout(mode):
    nd.random.seed(0)
    x = nd.asarray(normal(200, 200))
    y, backward = nd.vjp(lambda x: nd.nn.dropout(x, 0.2), x)
    is_kept = np.asarray(y != 0)
    assert is_kept.mean() == pytest.approx(0.8, abs=0.01)
    np.testing.assert_allclose(y, np.where(is_kept, np.asarray(x) / 0.8, 0))
    np.testing.assert_allclose(backward(nd.ones_like(y))[0], is_kept / 0.8)
    assert nd.nn.dropout(x, training=False) is x
    assert nd.nn.dropout(x, 1, inplace=True) is x and not x.any()


def test_dropout_draws_afresh_under_jit():
    function, x = nd.jit(lambda x: nd.nn.dropout(x) + 1), nd.ones(100_000)
    assert (function(x) != function(x)).mean().item() == pytest.approx(0.5, abs=0.02)


def test_dropout_of_attention_weights():
    nd.random.seed(0)
    weights = attention(nd.zeros((50, 2)), nd.zeros((40, 2)), nd.eye(40), dropout_p=0.5)
    assert nd.unique(weights).tolist() == [0, 0.05]


@pytest.mark.parametrize("wrap", [lambda f: f, nd.jit], ids=["plain", "jit"])
def test_running_statistics(wrap, mode):
    @wrap
    def step(x, mean, var):
        return nd.grad(lambda x: nd.nn.batch_norm(x, mean, var, training=True).sum())(x)

    x, mean, var = normal(4, 3, 5), nd.zeros(3), nd.ones(3)
    for _ in range(2):
        step(nd.asarray(x), mean, var)
    np.testing.assert_allclose(mean, 0.19 * x.mean((0, 2)))
    np.testing.assert_allclose(var, 0.81 + 0.19 * x.var((0, 2), ddof=1))


def test_an_embedding_has_a_row_sparse_gradient(mode):
    table = nd.ones((1000, 2))
    table.attach_gradient("row_sparse")
    with nd.GradientCollector() as collector:
        rows = nd.nn.embedding([[7, 3], [7, 999]], table, -1, scale_grad_by_freq=True)
        collector.backward(rows * nd.asarray([1.0, 2.0])[:, None, None])
    assert table.gradient.indices.tolist() == [3, 7, 999]
    assert table.gradient.data.tolist() == [[1, 1], [1.5, 1.5], [0, 0]]


def test_an_embedding_with_a_largest_norm():
    found = nd.nn.embedding([0, 1], [[3.0, 4.0], [0.3, 0.4]], max_norm=1)
    np.testing.assert_allclose(found, [[0.6, 0.8], [0.3, 0.4]], rtol=1e-6)


def test_the_first_maximum_of_a_window_wins(mode):
    x = nd.asarray([[[-np.inf, -np.inf, 2, 2, 1, np.nan]]])
    values, indices = nd.nn.max_pool1d(x, 3, 2, 1, return_indices=True)
    np.testing.assert_array_equal(values, [[[-np.inf, 2, np.nan]]])
    assert indices.tolist() == [[[0, 2, 5]]] and indices.dtype == nd.int64
    assert nd.grad(lambda x: nd.nn.max_pool1d(x, 3, 2, 1).sum())(x).tolist() == [
        [[1, 0, 1, 0, 0, 1]]
    ]


def test_an_infinity_reaches_only_the_windows_that_cover_it(mode):
    x = np.ones((1, 8, 12, 12))
    x[0, 0, 5, 5] = np.inf
    for found, count in [
        (nd.nn.conv2d(x, np.ones((8, 8, 3, 3)), padding=1), 8 * 9),
        (nd.nn.conv_transpose2d(x, np.ones((8, 8, 3, 3)), stride=2), 8 * 9),
        (nd.nn.adaptive_avg_pool2d(x, 5), 1),
    ]:
        assert (nd.isinf(found).sum().item(), nd.isnan(found).any().item()) == (count, False)


def test_a_query_that_sees_no_key_gives_zeros(mode):
    q, k, mask = nd.asarray(normal(6, 3)), normal(100, 3), np.ones((6, 100), bool)
    mask[2], mask[4, :60] = False, False
    found, backward = nd.vjp(lambda q: attention(q, k, k, mask), q)
    seeing = [0, 1, 3, 4, 5]
    expected = naive.scaled_dot_product_attention(normal(6, 3)[seeing], k, k, mask[seeing])
    np.testing.assert_allclose(found[seeing], expected)
    assert not found[2].any() and nd.isfinite(backward(found)[0]).all()


def test_attention_by_blocks(monkeypatch, mode):
    def results(*given):
        value, backward = nd.vjp(lambda *x: attention(*x, is_causal=True), *given)
        return value, *backward(value)

    given = [nd.asarray(normal(*shape)) for shape in [(10, 3), (11, 3), (11, 2), (10, 11)]]
    with nd.config(mode="eager"):
        expected = results(*given)
    monkeypatch.setattr(tuning, "SCORES_PER_BLOCK", 0)
    monkeypatch.setattr(tuning, "QUERIES_PER_BLOCK", 4)
    for found, whole in zip(results(*given), expected, strict=True):
        np.testing.assert_allclose(found, whole, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (lambda x: nd.nn.conv2d(x, nd.ones((5, 4, 3, 3)), nd.ones(5)), (0, 5, 4, 4)),
        (lambda x: nd.nn.conv_transpose2d(x, nd.ones((4, 5, 3, 3))), (0, 5, 8, 8)),
        (lambda x: nd.nn.max_pool2d(x, 2), (0, 4, 3, 3)),
        (lambda x: nd.nn.avg_pool2d(x, 3, 2, 1, count_include_pad=False), (0, 4, 3, 3)),
        (lambda x: nd.nn.adaptive_avg_pool2d(x, 4), (0, 4, 4, 4)),
        (lambda x: nd.nn.interpolate(x, 9, mode="bilinear"), (0, 4, 9, 9)),
        (lambda x: nd.nn.batch_norm(x, None, None, training=True), (0, 4, 6, 6)),
        (lambda x: nd.nn.group_norm(x, 2), (0, 4, 6, 6)),
        (lambda x: nd.nn.linear(x, nd.ones((2, 6))), (0, 4, 6, 2)),
        (lambda x: attention(x, x, x), (0, 4, 6, 6)),
    ],
)
def test_an_empty_batch(call, shape, mode):
    value, backward = nd.vjp(call, nd.ones((0, 4, 6, 6)))
    assert (value.shape, backward(value)[0].shape) == (shape, (0, 4, 6, 6))


ERRORS = """
conv2d(o(5, 5), o(1, 1, 3, 3)): ValueError: spatial axes.*got shape \\(5, 5\\)
conv2d(o(1, 3, 5, 5), o(4, 2, 3, 3)): ValueError: needs 2 input channels.*got 3
conv2d(o(1, 3, 5, 5), o(4, 3, 3)): ValueError: needs a weight of shape
conv2d(o(1, 3, 5, 5), o(4, 1, 3, 3), groups=3): ValueError: groups that divide
conv2d(o(1, 3, 5, 5), o(4, 3, 3, 3), o(3)): ValueError: bias of shape \\(4,\\), got \\(3,\\)
conv2d(o(1, 3, 2, 5), o(4, 3, 3, 3)): ValueError: kernel fits in
conv2d(o(1, 3, 5, 5), o(4, 3, 3, 3), stride=0): ValueError: stride.*at least 1, got 0
conv2d(o(1, 3, 5, 5), o(4, 3, 3, 3), stride=1.5): TypeError: stride must be given as integers
conv2d(o(1, 3, 5, 5), o(4, 3, 3, 3), padding=(1, 1, 1)): ValueError: padding as one integer or 2
conv2d(o(1, 3, 5, 5), o(4, 3, 3, 3), stride=2, padding='same'): ValueError: stride of 1
conv2d(o(1, 3, 5, 5), o(4, 3, 3, 3), padding='full'): ValueError: 'same' or 'valid'
conv1d(o(1, 5) * 1j, o(1, 1, 3)): TypeError: real numbers
conv_transpose1d(o(1, 5), o(1, 1, 3), output_padding=1): ValueError: output_padding below
conv_transpose1d(o(1, 2), o(1, 1, 3), padding=2): ValueError: leave some output
max_pool2d(o(1, 5, 5), 2, padding=2): ValueError: at most half
avg_pool2d(o(1, 5, 5), 2, divisor_override=0): ValueError: other than 0
adaptive_avg_pool2d(o(1, 5, 5), 0): ValueError: output_size
interpolate(o(1, 1, 5)): ValueError: one of size and scale_factor
interpolate(o(1, 1, 5), 3, mode='bilinear'): ValueError: 2 spatial axes
interpolate(o(1, 1, 5), 3, align_corners=True): ValueError: align_corners
interpolate(o(1, 1, 5), scale_factor=0.1): ValueError: at least one element
batch_norm(o(2, 3), None, None): ValueError: both running_mean and running_var
batch_norm(o(2, 3), o(2), o(3)): ValueError: running_mean of shape \\(3,\\)
batch_norm(o(1, 3), None, None, training=True): ValueError: several values
batch_norm(o(2, 1), [0], [1], training=True): TypeError: as NDArrays
layer_norm(o(2, 3), (2,)): ValueError: ends in \\(2,\\)
group_norm(o(2, 6), 4): ValueError: divides 6 channels
linear(o(2, 3), o(3, 2)): ValueError: outputs, inputs
embedding([-1], o(3, 2)): IndexError: from 0 to 2, got -1
embedding([0.0], o(3, 2)): TypeError: as integers
dropout(o(2), 1.5): ValueError: from 0 to 1
prelu(o(2, 3), o(2)): ValueError: one for each channel
gelu(o(2), True): ValueError: 'none' or 'tanh'
cross_entropy(o(2, 3), [0, 3]): IndexError: from 0 to 2, got 3
cross_entropy(o(2, 3), [0.0, 1.0]): ValueError: integers with shape \\(2,\\)
cross_entropy(o(2, 3), [0, 1], reduction='avg'): ValueError: mean, sum or none
scaled_dot_product_attention(o(2, 3), o(2, 4), o(2, 4)): ValueError: needs a query
scaled_dot_product_attention(o(2, 3), o(2, 3), o(2, 3), o(3)): ValueError: broadcasts to \\(2, 2\\)
scaled_dot_product_attention(o(2, 3), o(2, 3), o(2, 3), [1, 0]): TypeError: booleans or floats
scaled_dot_product_attention(o(3, 2, 3), o(2, 2, 3), o(2, 2, 3), enable_gqa=True): ValueError: heads
gru(o(5, 3), None, dict(weight_ih_l0=o(6, 3))): ValueError: weight_hh_l0
gru(o(5, 4), None, dict(weight_ih_l0=o(6, 3), weight_hh_l0=o(6, 2))): ValueError: shape \\(6, 4\\)
lstm(o(5, 3), o(1, 2), dict(weight_ih_l0=o(8, 3), weight_hh_l0=o(8, 2))): TypeError: a pair
""".strip().splitlines()


@pytest.mark.parametrize("line", ERRORS)
def test_errors(line):
    call, kind, message = line.split(": ")
    with pytest.raises(eval(kind), match=f"^{call.split('(')[0]}: .*{message}"):
        eval(f"nd.nn.{call}", {"nd": nd, "o": lambda *shape: nd.ones(shape)})
