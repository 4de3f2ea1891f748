import pytest

pytest.register_assert_rewrite("both_ways")


@pytest.fixture
def folder(tmp_path):
    from both_ways import Folder

    return Folder(tmp_path)
