import pytest

from dropforge import _runtime


@pytest.fixture(autouse=True)
def needs_the_training_build():
    if not _runtime.CAN_TRAIN:
        pytest.skip("this build is inference-only")
