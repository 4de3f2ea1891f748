"""What `nd.profile` reports. Nothing here asserts how long anything takes."""

import inspect
import itertools
import json

import numpy as np
import pytest

import ndfuse as nd


def here():
    return inspect.currentframe().f_back.f_lineno


def test_kernels_and_calls_are_traced_to_their_lines(tmp_path):
    x = nd.asarray(np.ones((400, 300)))
    with nd.config(mode="auto"), nd.profile() as profile:
        for _ in range(2):
            means, first = x.sum(0), here()
            y, second = nd.exp(x / means), here()
            transformed, third = nd.fft.rfft(y), here()
    assert [(event.name, event.line.number, event.nbytes) for event in profile.events] == 2 * [
        ("sum", first, x.nbytes + means.nbytes),
        ("divide, exp", second, 2 * x.nbytes + means.nbytes),
        ("rfft", third, x.nbytes + transformed.nbytes),
    ]
    np.testing.assert_allclose(y, np.exp(1 / 400))
    table = str(profile).splitlines()
    assert len(table) == 4
    assert any("y, second = nd.exp(x / means)" in row and row.split()[1] == "2" for row in table)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(event["ph"], event["name"]) for event in events] == [
        ("X", x.name) for x in profile.events
    ]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(events))


def test_replays_are_profiled_and_it_all_ends_with_the_block():
    double = nd.jit(lambda x: x * 2)
    with nd.config(mode="auto"):
        double(nd.ones(4))
        x = nd.ones(4)
        with nd.profile() as profile:
            assert double(x).tolist() == [2] * 4
            with pytest.raises(RuntimeError, match="running already"), nd.profile():
                pass
        double(x)
    assert [event.name for event in profile.events] == ["multiply"]
