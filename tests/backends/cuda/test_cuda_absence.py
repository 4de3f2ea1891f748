"""With no GPU, no driver or no CuPy, the error says which, and the CPU goes on working."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from cuda_emulator import replaced
from cuda_emulator.standin import CUDARuntimeError

import ndfuse as nd


def cupy_whose_count(outcome):
    pytest.importorskip("cuda.bindings.nvrtc")

    def count():
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    runtime = SimpleNamespace(CUDARuntimeError=CUDARuntimeError, getDeviceCount=count)
    return SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))


@pytest.mark.parametrize(
    "outcome, message",
    [
        (None, r"it needs CuPy and cuda-bindings: pip install 'ndfuse\[cuda13\]'"),
        (CUDARuntimeError(35), "NVIDIA's driver is missing, or too old"),
        (CUDARuntimeError(100), "CUDA sees no GPU"),
        (CUDARuntimeError(3), r"CUDA could not start \(CUDA error 3\)"),
        (1, "CUDA sees 1 GPU on this machine"),
    ],
)
def test_what_is_missing_is_named(outcome, message):
    cupy = outcome and cupy_whose_count(outcome)
    with nd.config(default_device=nd.cpu()), replaced({"cupy": cupy}):
        assert nd.num_gpus() == (outcome == 1)
        x = nd.ones(100_000)
        for name, use in {
            "zeros": lambda: nd.zeros(2, device=nd.gpu(1)),
            "to_device": lambda: x.to_device(nd.gpu(1)),
            "NDManager": lambda: nd.NDManager(device=nd.gpu(1)),
        }.items():
            with pytest.raises(
                nd.DeviceError, match=rf"{name}: gpu\(1\) cannot be used: {message}"
            ):
                use()
        with nd.config(default_device=nd.gpu(1)), pytest.raises(nd.DeviceError, match=message):
            nd.asarray([1])
        assert (x * 2).sum().item() == 200_000


def test_devices_are_named_and_checked():
    assert (repr(nd.gpu(2)), nd.gpu(2).number, nd.gpu()) == ("gpu(2)", 2, nd.gpu(0))
    with nd.config(default_device="cpu") as settings:
        assert settings.default_device is nd.cpu()
    with pytest.raises(ValueError, match="gpu: needs a number from 0 up, got -1"):
        nd.gpu(-1)
    with pytest.raises(TypeError, match="gpu: needs a whole number"):
        nd.gpu(1.0)
    with pytest.raises(ValueError, match=r"ones: needs the device nd.cpu\(\) or nd.gpu\(number\)"):
        nd.ones(1, device="tpu")


def test_the_cpu_never_imports_cuda():
    program = (
        "import sys, ndfuse as nd; x = nd.ones(100_000) * 2; nd.explain(x, target='cuda'); "
        "nd.evaluate(x); assert not {'cupy', 'cuda.bindings'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
