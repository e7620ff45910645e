"""A PyTorch module whose state stays in the session."""

import torch
from models import assert_close

import dropforge


def test_a_cell_carries_its_hidden_state():
    torch.manual_seed(0)
    cell, hidden, steps = torch.nn.GRUCell(4, 6).eval(), torch.zeros(2, 6), torch.randn(3, 2, 4)
    names = {"input_names": ["x", "hidden"], "output_names": ["next"]}
    module = dropforge.compile(cell, (steps[0], hidden), state={"hidden": "next"}, **names)
    session = dropforge.Session(module)
    for x in steps:
        hidden = cell(x, hidden).detach()
        assert session.run(None, {"x": x}) == []
        assert_close([session.get_state()["hidden"]], [hidden.numpy()])
