"""Blocks of arrays on a real Spark, with two executor processes."""

import doctest
import inspect
import os
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import servers

import ndfuse as nd
from ndfuse.distributed import Blocks, broadcast, partition

pyspark = pytest.importorskip("pyspark", reason="needs the spark extra")

pytestmark = [pytest.mark.xdist_group("spark")]
if pyspark.__version__.startswith("4.0."):
    # Its `collect` leaves the socket to the garbage collector.
    pytestmark.append(pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning"))

DATA = np.random.default_rng(0).normal(size=(401, 303))


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    if not shutil.which("java"):
        pytest.skip("Spark needs Java")
    settings = {
        "spark.driver.host": servers.HOST,
        "spark.driver.bindAddress": servers.HOST,
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.local.dir": str(tmp_path_factory.mktemp("spark")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", servers.HOST)
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("NDFUSE_CACHE_DIR", nd.config().cache_dir)
        configuration = pyspark.SparkConf().setAll(settings.items())
        context = pyspark.SparkContext("local[2]", "ndfuse", conf=configuration)
    java = context._gateway.proc
    try:
        yield context
    finally:
        context.stop()
        context._gateway.shutdown()
        java.stdin.close()
        java.wait(60)


def test_a_solve_for_each_frequency(spark):
    rng, targets, latents = np.random.default_rng(1), 1001, 6
    weights = rng.normal(size=(targets, latents))
    operators = rng.normal(size=(targets // 2 + 1, latents, latents)) + 8 * np.eye(latents)

    def solve(operator, spectrum):
        return nd.linalg.solve(operator, spectrum[..., None])[..., 0]

    blocks = partition(spark, operators, 3).cache()
    spectrum = nd.fft.rfft(nd.asarray(weights), axis=0)
    local = nd.fft.irfft(solve(nd.asarray(operators), spectrum), n=targets, axis=0)
    with broadcast(spark, spectrum, like=blocks) as shared:
        solved = blocks.map(solve, shared).assemble()
    assert nd.fft.irfft(solved, n=targets, axis=0).tobytes() == local.tobytes()
    assert blocks.map(solve, partition(spark, spectrum, 3)).assemble().tobytes() == solved.tobytes()
    plain = [
        np.linalg.solve(a, b) for a, b in zip(operators, np.fft.rfft(weights.T).T, strict=True)
    ]
    np.testing.assert_allclose(local, np.fft.irfft(plain, targets, axis=0), atol=1e-12)


@pytest.mark.parametrize("axis", [0, -1])
def test_blocks_come_back_as_they_were(spark, axis):
    x = nd.asarray(DATA).T[::-1] * 2
    blocks = partition(spark, x, 3, axis=axis)
    x[...] = 0
    assert blocks.rdd.getNumPartitions() == 3
    np.testing.assert_array_equal(blocks.assemble(), DATA.T[::-1] * 2)


def test_short_and_empty_axes(spark):
    assert partition(spark, nd.arange(2), 5).spans == ((0, 1), (1, 2))
    assert partition(spark, nd.ones((0, 3))).assemble().shape == (0, 3)


def test_map_fuses_on_one_core_of_another_process(spark):
    def report(block):
        return [[len(nd.explain(nd.tanh(block * 2 + 1)).kernels), nd.config().threads, os.getpid()]]

    found = partition(spark, DATA).map(report).assemble()
    assert found[:, :2].tolist() == [[1, 1], [1, 1]]
    assert os.getpid() not in found[:, 2].tolist()


def test_a_task_cannot_spoil_a_broadcast(spark):
    def shifted(block, offsets, amount):
        offsets += amount
        return block + offsets

    with broadcast(spark, DATA[0]) as offsets:
        amount = nd.full(1, 1.5)
        blocks = partition(spark, DATA, 6).map(shifted, offsets, amount)
        amount[...] = 0
        found = blocks.assemble()
    np.testing.assert_array_equal(found, DATA + (DATA[0] + 1.5))


def test_bad_input(spark):
    blocks = partition(spark, nd.ones((4, 3)), 2)
    with pytest.raises(TypeError, match="partition: needs a SparkSession or a SparkContext"):
        partition(DATA, spark)
    with pytest.raises(ValueError, match="partition: needs a count of 1 or more, got 0"):
        partition(spark, DATA, 0)
    with pytest.raises(np.exceptions.AxisError, match="partition"):
        partition(spark, DATA, axis=2)
    with pytest.raises(ValueError, match=r"needs 4 elements along axis 0, got shape \(3,\)"):
        broadcast(spark, nd.ones(3), like=blocks)
    with pytest.raises(ValueError, match=r"cut alike, got 2 blocks \[0:2, 2:4\] and 1 blocks"):
        blocks.map(nd.add, partition(spark, nd.ones((4, 3)), 1))
    with pytest.raises(ValueError, match=r"assemble: needs 2 blocks .* got 1 blocks \[2:4\]"):
        replace(blocks, rdd=blocks.rdd.filter(lambda record: record[0].start)).assemble()
    with pytest.raises(ValueError, match="assemble: needs blocks that join along axis 0"):
        blocks.map(nd.sum).assemble()


@pytest.mark.parametrize("function", [partition, broadcast, Blocks.map, Blocks.assemble])
def test_the_examples_that_need_a_spark(spark, function):
    text = inspect.getdoc(function).replace("# doctest: +SKIP", "")
    examples = doctest.DocTestParser().get_doctest(text, {"nd": nd, "spark": spark}, "", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted and not failed
