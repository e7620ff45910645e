import pytest

from dropforge import _runtime


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    if not _runtime.CAN_TRAIN:
        pytest.skip("this build is inference-only")
    monkeypatch.chdir(tmp_path)
