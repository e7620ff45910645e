"""Installs the build for the tests in this folder."""

import shutil
import subprocess

import pytest
from models import BUILD


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The prefix of an installation, which is moved afterwards to show that it is relocatable."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder / "first"], check=True)
    return shutil.move(folder / "first", folder / "prefix")
