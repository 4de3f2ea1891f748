"""Random programs of views, writes, overlap and exports give what NumPy gives."""

import fuzzing
import pytest


@pytest.mark.parametrize("batch", range(4))
@pytest.mark.parametrize("mode", ["eager", "auto", "compiled"])
def test_programs_agree_with_numpy(mode, batch):
    with fuzzing.shrunk(mode):
        for seed in range(20 * batch, 20 * batch + 20):
            fuzzing.check(seed)
