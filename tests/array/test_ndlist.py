"""The list of arrays, and DJL's byte encoding."""

import pytest
from samples import assert_same

import ndfuse as nd


@pytest.fixture
def arrays():
    found = nd.NDList(nd.ones(2), nd.zeros((1, 3)), nd.ones(2), nd.arange(4))
    for array, name in zip(found, ("w", "b", "w", None), strict=True):
        array.name = name
    return found


def test_construction():
    x = nd.ones((2, 3))
    assert nd.NDList(x).shapes == nd.NDList([x]).shapes == nd.NDList(iter([x])).shapes == [(2, 3)]
    assert nd.NDList(nd.sparse.to_sparse(x), None).shapes == [(2, 3), None]
    for wrong in (3, [1, 2], {"x": x}, x.numpy()):
        with pytest.raises(TypeError, match="NDList: needs"):
            nd.NDList(wrong)


def test_look_up_by_name_or_identity(arrays):
    first, bias, twin, last = arrays
    assert arrays["w"] is arrays.get("w") is arrays.head() is first
    assert ("b" in arrays, "c" in arrays, nd.ones(2) in arrays) == (True, False, False)
    assert (arrays.index(twin), arrays.index("w", 1), arrays.count("w")) == (2, 2, 2)
    assert arrays.get("c") is None
    with pytest.raises(KeyError, match="no array named 'c'"):
        arrays["c"]
    assert arrays.remove("b") is bias
    assert arrays.remove(last) is last
    assert arrays.names == ["w", "w"]


def test_parts_and_sums_are_lists_too(arrays):
    assert arrays[1:2].singleton_or_throw() is arrays[1]
    assert (arrays[3:] + arrays.copy()[:1]).names == [None, "w"]
    for wrong in (arrays.singleton_or_throw, nd.NDList().head):
        with pytest.raises(IndexError):
            wrong()


def test_encoding_keeps_order_names_and_values(arrays):
    for found in (nd.NDList.decode(arrays.encode()), nd.decode(bytearray(nd.encode(arrays)))):
        assert found.names == arrays.names
        for array, original in zip(found, arrays, strict=True):
            assert_same(array, original)
    assert nd.decode(nd.encode(arrays[1])).name == "b"
    assert nd.decode(nd.encode([nd.eye(2).to_sparse()])).head().tolist() == [[1, 0], [0, 1]]
    with pytest.raises(TypeError, match="encode: djl needs dense"):
        nd.encode([None])


def test_the_list_moves_and_closes_its_arrays(arrays):
    assert arrays.to_device(nd.cpu()).names == arrays.names
    held = list(arrays)
    with nd.NDManager() as manager, arrays:
        arrays.attach(manager)
        assert manager.live_arrays == 4
        arrays.detach()
        assert manager.live_arrays == 0
    assert not arrays
    assert all(array.is_closed for array in held)
