"""A session with the signature of the ONNX file, whether or not its module keeps state."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._session import Session
from .._session_base import TensorSpec
from .._values import Array


class FileSession(Session):
    """Takes each state as an input and gives its next value as an output, as ONNX Runtime does."""

    def get_inputs(self) -> list[TensorSpec]:
        return [*super().get_inputs(), *self.get_state_specs()]

    def get_output_names(self) -> list[str]:
        """The names of what `run_as_file` gives."""
        names = [spec.name for spec in self.get_outputs()]
        return names + [spec.output for spec in self.get_state_specs()]

    def run_as_file(self, input_feed: Mapping[str, Array]) -> list[NDArray[Any]]:
        self.load_state(input_feed)
        return [*self.step(self.without_state(input_feed)), *self.get_state().values()]

    def step(self, inputs: Mapping[str, Array]) -> list[NDArray[Any]]:
        """Runs as a user would, from the state that the session has."""
        return self.run(None, inputs)

    def load_state(self, feed: Mapping[str, Array]) -> None:
        self.set_state({name: feed[name] for name in self._state_types if name in feed})

    def without_state(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        return {name: value for name, value in feed.items() if name not in self._state_types}

    def add_initial_state(self, feed: Mapping[str, NDArray[Any]]) -> Mapping[str, NDArray[Any]]:
        """If `feed` has no state, adds the one from which a new session would run it."""
        if not self._state_types or self._state_types.keys() & feed.keys():
            return feed
        self.reset()
        state = self.get_state()
        self.step(feed)  # Only a run shows the size of the batch.
        for spec, after in zip(self.get_state_specs(), self.get_state().values(), strict=True):
            shape = tuple(
                0 if axis == spec.growing_axis else x for axis, x in enumerate(after.shape)
            )
            if state[spec.name].shape != shape:
                state[spec.name] = np.zeros(shape, after.dtype)
        return {**feed, **state}
