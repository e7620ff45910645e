"""The pairs that the option `state` refuses."""

import numpy as np
import pytest
from models import parse

import dropforge

MODEL = parse("""(float[b,n] x, float[b,p] "past.0", float[b,p] "past.1", float[b,4] fixed,
                  float[k,4] unrelated, float[p,q] square)
    => (float[] "present.0", float[] "present.1", int32[] integers, float[] flat, float[] wider,
        float[] longer, float[] same, float[] larger, seq(float[]) list) {
  "present.0" = Concat<axis=1>("past.0", x)
  "present.1" = Concat<axis=1>("past.1", x)
  integers = Cast<to=6>(fixed)
  flat = ReduceSum<keepdims=0>(fixed)
  wider = Concat<axis=1>(fixed, fixed)
  longer = Concat<axis=1>(fixed, x)
  same = Neg(unrelated)
  pads = Constant<value_ints=[0, 0, 1, 1]>()
  larger = Pad(square, pads)
  list = SequenceConstruct(fixed, fixed) }""")


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"fixd": "wider"}, r"no input named 'fixd' \(did you mean 'fixed'\?\)"),
        ({"fixed": "widr"}, r"no output named 'widr' \(did you mean 'wider'\?\)"),
        ({"pasts.*": "present.*"}, r"'pasts.\*' matches no input; the model has 'past.0', 'past.1'"),
        ({"past.*": "next.*"}, "for the input 'past.0', the model has no output named 'next.0'"),
        ({"past.*": "present.0"}, r"exactly one \* on each side"),
        ({"*.*": "*.*"}, r"exactly one \* on each side"),
        ({"past.*": "present.*", "past.0": "wider"}, "the input 'past.0' is paired twice"),
        ({"past.0": "present.0", "past.1": "present.0"}, "the output 'present.0' is paired twice"),
        ({"fixed": "integers"}, "the input is float32, but the output is int32"),
        ({"fixed": "flat"}, r"shape \[b, 4\] and the output \[\], which differ in rank"),
        ({"fixed": "wider"}, r"the output \[b, 8\], which differ on axis 1"),
        ({"fixed": "longer"}, "an axis that grows must be symbolic on the input"),
        ({"fixed": "list"}, "the output is a sequence"),
        ({"unrelated": "same"}, "axis 0 of 'unrelated' does not grow, and no other input gives"),
        ({"square": "larger"}, "axes 0 and 1 both change their size, but only one may"),
        ({"fixed": 3}, "the name paired with 'fixed' must be a string"),
        (["fixed"], "state must map names to values"),
    ],
)
def test_a_pair_that_cannot_work(state, message):
    with pytest.raises(dropforge.Error, match=message):
        dropforge.compile(MODEL, state=state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "training", "loss": "mse"}, "state=... does not fit loss=..."),
        ({"emit": "onnx"}, "an ONNX file has no state"),
        ({"constants": {"past.0": np.ones((1, 2), "f")}}, "'past.0' is a constant"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(dropforge.Error, match=message) as caught:
        dropforge.compile(MODEL, state={"past.0": "present.0"}, **options)
    assert caught.value.code == "invalid-option"


def test_the_cache_tells_pairs_apart(tmp_path):
    def list_states(state):
        module = dropforge.compile(MODEL, state=state, cache=tmp_path, variants=False)
        return module.from_cache, list(dropforge.Session(module).get_state())

    assert list_states({"past.0": "present.0"}) == (False, ["past.0"])
    assert list_states({"past.*": "present.*"}) == (False, ["past.0", "past.1"])
    assert list_states({"past.0": "present.0"}) == (True, ["past.0"])
