"""Index strings: DJL's grammar, checked against what DJL recorded, and NumPy's evaluation."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy import s_
from numpy.testing import assert_array_equal

import ndfuse as nd

RECORDED = Path(__file__).parents[3] / "shared" / "formats" / "djl" / "ndindex.json"

# The recorded strings that DJL evaluates differently from NumPy. None stands for an IndexError.
DIFFERENT = {
    "::-1": s_[::-1],
    "2:0:-1": s_[2:0:-1],
    "2::-1": s_[2::-1],
    "null": s_[None, ...],
    "null, 0": s_[None, 0],
    "-5:": s_[-5:],
    ":-4": s_[:-4],
    "2:1": s_[2:1],
    "-4": None,
    "3": None,
    "0,0,0,0": None,
}


@pytest.mark.skipif(not RECORDED.exists(), reason="the recorded cases are not here")
def test_recorded_cases(mode):
    for case in json.loads(RECORDED.read_text()):
        data = np.arange(np.prod(case["shape"])).reshape(case["shape"])
        x, index = nd.asarray(data), (case["index"], *case["args"])
        if not case["parses"]:
            with pytest.raises(ValueError, match="NDIndex: needs"):
                nd.NDIndex(*index)
        elif case["index"] not in DIFFERENT:
            expected = np.reshape(case["result"], case["result_shape"])
            assert_array_equal(x.get(*index).numpy(), expected, strict=True)
        elif (key := DIFFERENT[case["index"]]) is None:
            with pytest.raises(IndexError):
                x.get(nd.NDIndex(*index))
        else:
            assert_array_equal(x.get(*index).numpy(), data[key], strict=True)


CASES = [
    (("2",), s_[2]),
    ((" -1 ,0,",), s_[-1, 0]),
    (("*, :, 1::2",), s_[:, :, 1::2]),
    (("..., -2:0:-1",), s_[..., -2:0:-1]),
    (("0, null, ...",), s_[0, None, ...]),
    (("1, 2, 3",), s_[1, 2, 3]),
    ((f"0:{10**30}",), s_[:]),
    (("{}:{}:{}, {}", 0, np.int8(3), 2, -1), s_[0:3:2, -1]),
    (("{}, 1", None), s_[None, 1]),
    (("{}, 1:", [True, False, True]), s_[[True, False, True], 1:]),
    ((":, {}", np.array([4, 0])), s_[:, [4, 0]]),
    (("{}", np.array([2.0, 0.0], np.float32)), s_[[2, 0]]),
    ((1, -1), s_[1, -1]),
    ((s_[1:, 0],), s_[1:, 0]),
]


@pytest.mark.parametrize("depth", [4, 7001])
@pytest.mark.parametrize(("index", "key"), CASES)
def test_get_set_and_mask_agree_with_numpy(mode, depth, index, key):
    data = np.arange(15.0 * depth).reshape(3, depth, 5).swapaxes(1, 2)
    x = nd.asarray(data)
    assert_array_equal(x.get(*index).numpy(), data[key], strict=True)
    assert_array_equal(x[nd.NDIndex(*index).key].numpy(), data[key], strict=True)
    mask = np.zeros(data.shape, bool)
    mask[key] = True
    assert_array_equal(x.create_mask(*index).numpy(), mask, strict=True)
    x.set(*index, lambda part: part * 2 + 1)
    data[key] = data[key] * 2 + 1
    assert_array_equal(x.numpy(), data)
    x.set(nd.NDIndex(*index), -3)
    data[key] = -3
    assert_array_equal(x.numpy(), data)


def test_an_index_can_be_built_up():
    x = nd.arange(120).reshape(2, 3, 4, 5)
    index = nd.NDIndex().add_indices(1).add_all_dim().add_slice_dim(1, 4, 2).add_indices("{}", -1)
    assert (repr(index), index.rank) == ("NDIndex('1, :, 1:4:2, -1')", 4)
    assert x.get(index).tolist() == x[1, :, 1:4:2, -1].tolist()
    masked = nd.NDIndex().add_boolean_index([[0, 2, 0], [0, 0, 0.5]]).add_indices("..., null")
    assert (masked.rank, x.get(masked).shape) == (2, (2, 4, 5, 1))
    with pytest.raises(ValueError, match="at most once"):
        masked.add_indices("0, ...")
    assert masked.rank == 2


@pytest.mark.parametrize(
    "text",
    [
        *("", ",", " ", "0, ", "0,,1", "1:2:3:4", "::", "1:2:", "::0", "- 1", "1 2", "1.0", "1e2"),
        *("1_0", "\N{ARABIC-INDIC DIGIT ONE}", "-{}", "{0}", "None", "[0]", "....", "...,..."),
        *("len(x)", "0\n1", "0," * 3000, "9" * 5000),
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_bad_strings_are_refused(text):
    with pytest.raises(ValueError, match=r"^NDIndex: needs") as caught:
        nd.NDIndex(text)
    assert len(str(caught.value)) < 300


@pytest.mark.parametrize(
    ("error", "index"),
    [
        (ValueError, ("{}",)),
        (ValueError, ("0", 1)),
        (ValueError, ("::{}", 0)),
        (ValueError, ("{}", [0.5])),
        (ValueError, ("{}", [np.nan])),
        (TypeError, ("{}", 1.0)),
        (TypeError, ("{}", True)),
        (TypeError, ("{}", "0:1")),
        (TypeError, ("{}:", None)),
        (TypeError, ("{}:", [1])),
        (IndexError, ("3",)),
        (IndexError, (str(10**30),)),
        (IndexError, ("0, 0",)),
        (IndexError, ("{}", [0, 3])),
    ],
)
def test_a_bad_index_leaves_the_array_alone(error, index):
    x = nd.ones(3)
    for use in (x.get, lambda *index: x.set(*index, 5)):
        with pytest.raises(error):
            use(*index)
    assert x.tolist() == [1, 1, 1]
