"""The larger examples, on their real data."""

import re
import subprocess

from launcher import train
from models import ROOT
from train_convnet import COMMANDS


def find_accuracy(name, folder):
    output = subprocess.check_output([ROOT / "scripts" / "example", name, folder], text=True)
    return float(re.findall(r"([\d.]+)%", output)[-1])


def test_the_convnet_learns_fashion_mnist_on_one_rank_and_on_two(tmp_path, monkeypatch):
    alone = find_accuracy("train_convnet", tmp_path)
    assert alone >= 89.5 and (tmp_path / "curves.png").stat().st_size > 0
    monkeypatch.chdir(tmp_path)
    output, _ = train(2, COMMANDS[1].removeprefix("dropforge-train") + " --overwrite")
    assert abs(float(re.findall(r"accuracy ([\d.]+)%", output)[-1]) - alone) < 1


def test_a_published_models_head_learns_it_too(tmp_path):
    assert find_accuracy("fine_tune", tmp_path) >= 80
