"""MPI's collectives on more than 2 GiB. Run with `python tools/soak.py scale`."""

from clusters.test_mpi import PROGRAMS, mpi, pytestmark, run  # noqa: F401


def test_collectives_past_two_gibibytes(mpi):  # noqa: F811
    status, said = run(2, PROGRAMS, "past_two_gibibytes", mpi=mpi)
    assert status == 0 and said.count("passed") == 2, said
