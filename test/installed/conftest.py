import shutil
import subprocess

import pytest
from models import BUILD


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installation that has since been moved."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder / "first"], check=True)
    return shutil.move(folder / "first", folder / "prefix")
