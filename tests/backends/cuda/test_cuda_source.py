"""The CUDA source of pending work: its shape, and that NVRTC compiles it. No GPU is needed."""

import re

import numpy as np
import pytest
from cuda_emulator import emulated, programs

import ndfuse as nd
from ndfuse._backends.cuda import compiler, tuning
from ndfuse._backends.cuda.prelude import PRELUDE
from ndfuse._bench import libraries
from ndfuse._bench.suites import SUITES
from ndfuse._compiler import stages
from ndfuse._compiler.nodes import nodes_of
from ndfuse._graph.operations import Elementwise
from ndfuse._runtime.force import clear_plans, survey
from ndfuse._runtime.plan import Plan


@pytest.fixture(autouse=True)
def _deferred_on_the_cpu():
    with nd.config(mode="compiled", default_device=nd.cpu()):
        yield


def kernels(*arrays):
    return nd.explain(*arrays, target="cuda").kernels


def planned(values, wanted, held):
    """Return the source of every launch, those that finish split reductions included."""
    return [
        nd.KernelPlan((), (), (), launch, mapping).source
        for stage in stages.stages_of(nodes_of(values, wanted, held), for_gpu=True)
        for launch, mapping in zip(stage.launches, stage.mappings, strict=True)
    ]


def sources(*arrays):
    values = [x._storage.value for x in arrays if x._storage.value]
    values = [value for value in dict.fromkeys(values) if value.data is None]
    if not values:
        return []
    structure, held = survey(values, with_siblings=False)
    return planned(values, structure.wanted, held)


def compile_together(texts):
    """NVRTC takes as long to start as to compile a kernel, so they share one program."""
    pytest.importorskip("cuda.bindings.nvrtc")
    bodies = [text.removeprefix(PRELUDE) for text in dict.fromkeys(texts)]
    assert bodies
    named = (x.replace(" kernel(", f" kernel{n}(") for n, x in enumerate(bodies))
    program = "".join(f"namespace n{n} {{{body}}}\n" for n, body in enumerate(named))
    cubin = compiler.compiled(PRELUDE + program, "sm_90")
    assert cubin.startswith(b"\x7fELF") and f"kernel{len(bodies) - 1}".encode() in cubin


@pytest.mark.parametrize("dtype", programs.DTYPES, ids=str)
def test_every_primitive_compiles(dtype):
    results = programs.elementwise(dtype) | programs.reductions(dtype)
    compile_together(sources(*results.values()))


def test_no_primitive_is_left_out():
    dtypes = (nd.bool, nd.int32, nd.float32, nd.float64)
    covered = {name for dtype in dtypes for name in programs.elementwise(dtype)}
    assert covered >= programs.primitives(Elementwise).keys()


def test_a_network_and_its_gradients_compile():
    def loss(x, weight):
        x = nd.nn.batch_norm(nd.nn.conv2d(x, weight, padding=1), None, None, training=True)
        x = nd.nn.conv_transpose2d(nd.nn.avg_pool2d(nd.nn.max_pool2d(x, 2), 2), weight, stride=2)
        return nd.nn.gelu(nd.nn.group_norm(x, 1)).sum()

    with emulated(), nd.config(default_device=nd.gpu()):
        x, weight = nd.empty((2, 3, 8, 8), nd.float32), nd.empty((4, 3, 3, 3), nd.float32)
        texts = sources(*nd.grad(loss, (0, 1))(x, weight))
    compile_together(texts)


def test_random_draws_and_scans_compile():
    x = nd.asarray(np.ones((300, 70), np.float32))
    compile_together(sources(*programs.draws(), x.cumsum(0), x.cumsum(1)))


def test_every_benchmark_program_compiles(monkeypatch):
    """Work that a program needs along the way runs on the CPU, and is printed for a GPU too."""
    library, texts, make = libraries.ndfuse(), [], Plan.__init__

    def make_both(plan, values, wanted, held, *args, **options):
        texts.extend(planned(values, wanted, held))
        make(plan, values, wanted, held, *args, **options)

    clear_plans()
    monkeypatch.setattr(Plan, "__init__", make_both)
    races = (suite for name, suite in SUITES.items() if name.startswith(("core", "wide", "grad")))
    for case in {case.program: case for suite in races for case in suite.cases.values()}.values():
        arrays = [library.load(data) for data in case.inputs(100_000)]
        texts += sources(*libraries.as_tuple(library.prepare(case.program)(*arrays)))
    compile_together(texts)


def test_a_source_compiles_as_it_is_and_a_mistake_is_reported():
    pytest.importorskip("cuda.bindings.nvrtc")
    (kernel,) = kernels(nd.softmax(nd.asarray(np.ones((40, 50), np.float16))))
    assert compiler.compiled(kernel.source, "sm_90").startswith(b"\x7fELF")
    with pytest.raises(nd.DeviceError, match='"nonsense" is undefined'):
        compiler.compiled(kernel.source.replace("threadIdx.x", "nonsense"), "sm_90")


def ptx(source):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    options = [x.encode() for x in (*compiler._STRICT, "--gpu-architecture=compute_90")]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    assert not nvrtc.nvrtcCompileProgram(program, len(options), options)[0]
    return compiler._read(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX, program).decode()


def test_elementwise_work_is_wide_and_strict():
    x, y = (nd.empty(1 << 20, nd.float32) for _ in range(2))
    code = ptx(kernels(x * y + x / y)[0].source)
    assert re.search(r"ld\.global\S*\.v4\.", code) and re.search(r"st\.global\S*\.v4\.", code)
    assert "div.rn.f32" in code
    assert not re.search(r"\bfma\.|\.ftz|\.approx", code)


def _layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / nd.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


@pytest.mark.parametrize("function", [nd.softmax, _layer_norm])
@pytest.mark.parametrize("width", [100, 1000, 8192])
def test_a_row_is_normalised_by_one_kernel_in_registers(function, width):
    (kernel,) = kernels(function(nd.empty((2048, width), nd.float32)))
    code = ptx(kernel.source)
    assert "shfl.sync" in code
    assert not re.search(r"\batom\.|\bred\.|\.local", code)


@pytest.mark.parametrize(
    "shape, function",
    [
        ((1 << 24,), nd.exp),
        ((1 << 24,), nd.sum),
        ((4096, 4096), lambda x: x + x.T),
        ((4096, 4096), lambda x: x.sum(0)),
        ((80_000, 200), lambda x: x.sum(0)),
        ((1 << 22, 3), lambda x: x.sum(0)),
        ((1 << 22, 3), lambda x: x.sum(1)),
        ((20, 1 << 20), lambda x: x.max(1)),
        ((16_000, 1000), nd.softmax),
    ],
)
def test_large_work_fills_the_chip(shape, function):
    (kernel,) = kernels(function(nd.empty(shape, nd.float32)))
    assert kernel.launch.tasks * kernel.mapping.threads >= tuning.FULL // 2


def test_sizes_are_arguments_and_may_pass_32_bits():
    small, large = (kernels(nd.arange(size) * 3 % 7)[0] for size in (1 << 20, 1 << 21))
    assert small.source == large.source
    (huge,) = kernels((nd.broadcast_to(nd.ones(1), (1 << 40,)) * 2).sum())
    assert max(binding.fixed for binding in huge.launch.bindings) == 1 << 40
    assert huge.launch.tasks < 2**31


def test_explain_checks_its_target():
    with pytest.raises(ValueError, match="explain: target must be 'cpu' or 'cuda', got 'tpu'"):
        nd.explain(nd.ones(3), target="tpu")
