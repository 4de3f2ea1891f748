"""The `dist_sync` store on real MPI ranks, which talk through shared memory."""

import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import ndfuse as nd

TESTS = Path(__file__).parents[1]
PROGRAMS = TESTS / "mpi_programs.py"
EXAMPLE = TESTS.parent / "examples" / "digits_kvstore.py"
OPEN_MPI = TESTS.parent / ".tools" / "openmpi"
# For each MPI: its launcher, the options of that, and its environment.
MPIS = {
    # Plain mpiexec listens on every address.
    "mpich": (Path(sys.executable).with_name("mpiexec.gforker"), [], {"UCX_TLS": "self,sm"}),
    "openmpi": (
        OPEN_MPI / "bin" / "mpirun",
        ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"],
        {
            "MPI4PY_LIBMPI": str(OPEN_MPI / "lib" / "libmpi.so"),
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,sm",
        },
    ),
}
# Open MPI's launcher always listens on every address, so it gets a network with only 127.0.0.1.
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]
# Well under the store's own timeout, so that a test cannot pass by waiting for that.
HANG_SECONDS = 120

pytestmark = [
    pytest.mark.xdist_group("mpi"),
    pytest.mark.skipif(
        not (find_spec("mpi4py") and MPIS["mpich"][0].exists()), reason="needs mpi4py and mpich"
    ),
]


@pytest.fixture(params=MPIS)
def mpi(request):
    if not MPIS[request.param][0].exists():
        pytest.skip("needs Open MPI, which .ci/services installs")
    if request.param == "openmpi" and subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs a network namespace for Open MPI")
    return request.param


def run(ranks, *arguments, mpi="mpich"):
    """Return the job's exit status and all that it printed."""
    program, options, chosen = MPIS[mpi]
    launcher = (
        [*ISOLATED * (mpi == "openmpi"), program, *options, "-n", str(ranks)] if ranks else []
    )
    settings = {"OMP_NUM_THREADS": "1", "NDFUSE_CACHE_DIR": nd.config().cache_dir}
    with subprocess.Popen(
        [*launcher, sys.executable, *map(str, arguments)],
        env=os.environ | chosen | settings,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as job:
        try:
            said, _ = job.communicate(timeout=HANG_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(job.pid, signal.SIGKILL)
            raise
    return job.returncode, said


def test_sums_rows_buckets_and_disagreements(mpi, tmp_path):
    status, said = run(3, PROGRAMS, "everything", tmp_path, mpi=mpi)
    assert status == 0, said
    assert ("Open MPI" if mpi == "openmpi" else "MPICH") in said
    assert all(f"rank {n} of 3 passed" in said for n in range(3))


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("exits", "RankError: push: rank 1 has exited"),
        ("raises", "RankError: push: rank 1 has exited"),
        ("stuck", "RankError: push: a rank did not answer within 2 s"),
        ("fails midway", "MemoryError"),
        ("killed", "another rank has died"),
    ],
)
def test_a_lost_rank_ends_the_job(how, message, mpi):
    status, said = run(2, PROGRAMS, "losing_a_rank", how, mpi=mpi)
    # Open MPI ends the other ranks before they can say anything, and gives the reason itself.
    message = "exited on" if (mpi, how) == ("openmpi", "killed") else message
    assert status != 0 and message in said, said
    assert "the push returned" not in said


def trained(ranks, path, *options):
    pytest.importorskip("sklearn")
    status, said = run(ranks, EXAMPLE, "--checkpoint", path, *options)
    assert status == 0, said
    return nd.load(path), said


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    state, said = trained(0, tmp_path_factory.mktemp("digits") / "x.npz", "--type", "local")
    assert float(said.split()[-1].rstrip("%")) > 96
    return state


def check_close(state, expected):
    assert state.keys() == expected.keys()
    for name in state:
        np.testing.assert_allclose(state[name], expected[name], rtol=0, atol=1e-9)


def test_four_ranks_train_as_one_process_does(alone, tmp_path):
    check_close(trained(4, tmp_path / "x.npz")[0], alone)


def test_two_ranks_do_too_and_resume_to_the_same_bits(alone, tmp_path):
    whole, _ = trained(2, tmp_path / "whole.npz")
    check_close(whole, alone)
    trained(2, tmp_path / "x.npz", "--stop", 7)
    resumed, said = trained(2, tmp_path / "x.npz")
    assert "2 ranks from epoch 7" in said
    assert all(resumed[name].tobytes() == whole[name].tobytes() for name in whole)
