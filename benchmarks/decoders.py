"""Each way to feed one sequence to a language model, behind one interface."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from language_models import HEAD_SIZE
from numpy.typing import NDArray

Logits = NDArray[np.float32]


class Decoder(ABC):
    @abstractmethod
    def reset(self) -> None:
        """Start a new sequence."""

    @abstractmethod
    def feed(self, tokens: Sequence[int]) -> Logits:
        """Append the tokens to the sequence, and return the logits of its last position."""

    def generate(self, prompt: Sequence[int], count: int) -> list[int]:
        """The `count` greedy tokens that follow the prompt, in a new sequence."""
        self.reset()
        tokens = [int(self.feed(prompt).argmax())]
        while len(tokens) < count:
            tokens.append(int(self.feed(tokens[-1:]).argmax()))
        return tokens


class SessionDecoder(Decoder):
    """Makes the inputs for a session, of Dropforge or of ONNX Runtime."""

    def __init__(self, session: Any) -> None:
        self.session, self.length = session, 0
        self.shapes = {spec.name: spec.shape for spec in session.get_inputs()}
        self.presents = {
            name: name.replace("past_key_values.", "present.")
            for name in self.shapes
            if name.startswith("past_key_values.")
        }

    def make_inputs(self, tokens: Sequence[int]) -> dict[str, NDArray[np.int64]]:
        end = self.length + len(tokens)
        inputs = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, end), np.int64)}
        if "position_ids" in self.shapes:
            inputs["position_ids"] = np.arange(self.length, end)[None]
        return inputs

    def make_cache(self, length: int) -> dict[str, NDArray[np.float32]]:
        return {
            name: np.zeros((1, self.shapes[name][1], length, HEAD_SIZE), np.float32)
            for name in self.presents
        }


class Stateful(SessionDecoder):
    """A module that was compiled with `state`, whose session keeps the cache."""

    def reset(self) -> None:
        self.session.reset()
        self.length = 0

    def rewind(self, length: int) -> None:
        self.session.rewind(length)
        self.length = length

    def feed(self, tokens: Sequence[int]) -> Logits:
        (logits,) = self.session.run(["logits"], self.make_inputs(tokens))
        self.length += len(tokens)
        return np.array(logits[0, -1])


class FedBack(SessionDecoder):
    """The caller passes each run's cache to the next run."""

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self.reset()

    def reset(self) -> None:
        self.cache, self.length = self.make_cache(0), 0

    def feed(self, tokens: Sequence[int]) -> Logits:
        outputs = ["logits", *self.presents.values()]
        logits, *cache = self.session.run(outputs, self.make_inputs(tokens) | self.cache)
        self.cache = dict(zip(self.presents, cache, strict=True))
        self.length += len(tokens)
        return np.array(logits[0, -1])


class SharedBuffers(SessionDecoder):
    """ONNX Runtime with each past and its present bound to one buffer of `capacity` tokens.

    GroupQueryAttention then appends in place. A file of standard ops cannot run this way.
    """

    def __init__(self, session: Any, capacity: int) -> None:
        import onnxruntime

        super().__init__(session)
        self.binding, self.cache = session.io_binding(), self.make_cache(capacity)
        for past, present in self.presents.items():
            buffer = onnxruntime.OrtValue.ortvalue_from_numpy(self.cache[past])
            self.binding.bind_ortvalue_input(past, buffer)
            self.binding.bind_ortvalue_output(present, buffer)

    def reset(self) -> None:
        self.length = 0

    def feed(self, tokens: Sequence[int]) -> Logits:
        inputs = self.make_inputs(tokens)
        for name, array in inputs.items():
            self.binding.bind_cpu_input(name, array)
        self.binding.bind_output("logits")
        self.session.run_with_iobinding(self.binding)
        self.length += len(tokens)
        return np.array(self.binding.get_outputs()[-1].numpy()[0, -1])


class Genai(Decoder):
    """onnxruntime-genai, which allocates a cache of `capacity` tokens and appends in place."""

    def __init__(self, folder: Path, threads: int, capacity: int) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime_genai as genai

        config = genai.Config(str(folder))
        options = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        self.model = genai.Model(config)
        parameters = genai.GeneratorParams(self.model)
        parameters.set_search_options(max_length=capacity)
        self.generator = genai.Generator(self.model, parameters)

    def reset(self) -> None:
        self.generator.rewind_to(0)

    def feed(self, tokens: Sequence[int]) -> Logits:
        self.generator.append_tokens(np.array(tokens, np.int32))
        return np.asarray(self.generator.get_logits()[0, -1])
