"""The steps of a check, from the inputs to the verdict."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import cast

import onnx

from .._comparison import Comparison, OutputComparison, Verdict
from .._compiler import printable
from .._diagnostics import Error
from .._request import Request
from .._runtime import describe_unknown
from .._sequences import Value, is_sequence
from .._values import Array, read_arrays, to_element_type
from .file_session import FileSession
from .graph import Graph, get_name
from .model import get_element_type, load_model
from .random_inputs import InputSpec, guess_inputs
from .reference import Reference, ReferenceFailure, onnxruntime
from .search import Finding, Search
from .subject import Arrays, Subject, Values, is_random, run_module
from .tolerance import Difference, describe_type, get_precision, list_tensors

_TIMING_SECONDS = 1
_MOST_RUNS = 10_000
_RANDOM_RUNS = 16
_VERDICTS: dict[Verdict, str] = {
    "agrees": "agrees",
    "rounding": "differs by rounding",
    "random": "cannot be compared",
    "differs": "DIFFERS",
}


def _time_runs(run: Callable[[], object], prepare: Callable[[], None] = lambda: None) -> float:
    """The median time of a run, each of which follows an untimed `prepare`.

    The first quarter of the runs, or of their time, is a warm-up.
    """

    def repeat(share: float) -> list[float]:
        seconds: list[float] = []
        deadline = time.perf_counter() + share * _TIMING_SECONDS
        while not seconds or (time.perf_counter() < deadline and len(seconds) < share * _MOST_RUNS):
            prepare()
            start = time.perf_counter()
            run()
            seconds.append(time.perf_counter() - start)
        return seconds

    repeat(0.25)
    return statistics.median(repeat(0.75))


def _to_inputs(graph: onnx.GraphProto, arrays: Mapping[str, Array]) -> dict[str, Value]:
    """Converts arrays as the module takes them to values as ONNX Runtime does."""
    inputs: dict[str, Value] = {}
    for value in graph.input:
        if value.name in arrays:
            array = to_element_type(value.name, arrays[value.name], get_element_type(value.type))
            inputs[value.name] = list(array) if is_sequence(value.type) else array
    return inputs


def _is_all_nan(value: Value) -> bool:
    tensors = [x for x in list_tensors(value) if x.size]
    return bool(tensors) and all((x != x).all() for x in tensors)


def _choose_feed(
    graph: onnx.GraphProto, session: FileSession, run: Callable[[Arrays], Values], seed: int
) -> Arrays:
    """The first guess that ONNX Runtime can `run`, and if possible with numbers for results."""
    types = {value.name: get_element_type(value.type) for value in graph.input}
    specs = [
        InputSpec(x.name, types[x.name], cast(Sequence[int | str], x.shape))
        for x in session.get_inputs()
    ]
    failures, accepted = [], []
    for feed in guess_inputs(graph, specs, seed):
        try:
            if not any(map(_is_all_nan, run(feed).values())):
                return feed
            accepted.append(feed)
        except ReferenceFailure as failure:
            failures.append(failure)
    if accepted:
        return accepted[0]
    raise Error(
        f"nothing was compared, since no random inputs suit the model; give real ones. "
        f"{failures[0]}",
        "check-failed",
    )


def _convert_feed(graph: onnx.GraphProto, given: Mapping[str, Array], constants: Arrays) -> Arrays:
    """Converts the user's inputs, without those that the module has as constants."""
    types = {value.name: get_element_type(value.type) for value in graph.input}
    if unknown := given.keys() - types.keys():
        problem = describe_unknown("input", min(unknown), list(types))
        raise Error(f"the model has {problem}", "invalid-argument")
    return {x: to_element_type(x, given[x], types[x]) for x in given if x not in constants}


def _find_random_outputs(
    graph: Graph, first_runs: Mapping[Callable[[], Values], Values]
) -> set[str]:
    """The outputs that change between runs on either side. Noise that is scaled by 0 does not."""
    names = [value.name for value in graph.model.graph.output]
    if not is_random(graph, graph.model.graph.node):
        return set()
    suspects = {name for name in names if is_random(graph, graph.find_nodes([name]))}
    steady = set(suspects)
    for _ in range(_RANDOM_RUNS):
        for run, first in first_runs.items():
            again = run() if steady else {}
            steady = {name for name in steady if not Difference(again[name], first[name]).largest}
    return suspects - steady


def _describe_times(seconds: float, reference: float | None, threads: int) -> str:
    text = f"Dropforge {1e3 * seconds:.3f} ms, ONNX Runtime {onnxruntime.__version__} "
    if reference is None:
        return text + "not timed, since it fails with its optimisations on"
    return text + f"{1e3 * reference:.3f} ms (medians, on {threads} thread{'s' * (threads != 1)})"


def _describe_result(outputs: Collection[OutputComparison], finding: Finding | None) -> str:
    verdicts = {output.verdict for output in outputs}
    if finding and finding.is_fault:
        return f"They disagree, {finding.text}"
    if verdicts == {"random"}:
        return "Nothing was compared, since every output is random."
    text = "The outputs that are not random agree" if "random" in verdicts else "They agree"
    if not finding:
        return f"{text}."
    text += " up to rounding: on the same operands, each node gives ONNX Runtime's result."
    return text + (f"\nThe difference grows {finding.text}" if finding.node else "")


def _format(rows: list[tuple[str, str]]) -> str:
    return "\n".join(f"{label:<12}" + text.replace("\n", "\n" + " " * 12) for label, text in rows)


def _search(subject: Subject, outputs: Values) -> Finding:
    try:
        return Search(subject, outputs).run()
    except Error as error:
        return Finding(True, None, f"and the search for the node failed: {error}")


def _compare(subject: Subject, reference: Reference, origin: str) -> Comparison:
    session, feed, inputs = subject.session, subject.feed, subject.inputs
    try:
        wanted = reference.run(inputs)
    except ReferenceFailure:
        session.run_as_file(feed)  # If the inputs are at fault, the module's message is clearer.
        raise
    try:
        found = run_module(session, feed, wanted)
    except Error as error:
        text = f"ONNX Runtime runs these inputs, but the module does not: {error}"
        raise Error(text, "disagreement", error.node, error.fixes) from error
    random = _find_random_outputs(
        subject.graph,
        {lambda: run_module(session, feed, wanted): found, lambda: reference.run(inputs): wanted},
    )

    own_inputs = session.without_state(feed)
    seconds = _time_runs(lambda: session.step(own_inputs), lambda: session.load_state(feed))
    try:
        deployed = Reference(subject.graph.model, subject.folder, session.threads, as_deployed=True)
        reference_seconds = _time_runs(lambda: deployed.run(inputs))
    except ReferenceFailure:
        reference_seconds = None

    differences = {name: Difference(found[name], wanted[name]) for name in wanted}
    suspects = {
        name: found[name]
        for name, difference in differences.items()
        if name not in random and not difference.is_within(get_precision(wanted[name]))
    }
    finding = _search(subject, suspects) if suspects else None
    outputs = []
    for name, difference in differences.items():
        verdict: Verdict = "random" if name in random else "agrees"
        if finding and name in suspects:
            verdict = "differs" if finding.is_fault else "rounding"
        summary = "it is random" if name in random else difference.summarize()
        text = f"{printable(name)}: {describe_type(found[name])} {_VERDICTS[verdict]}: {summary}"
        outputs.append(OutputComparison(name, verdict, difference.largest, text))

    rows = [("Input", f"{printable(x)}: {describe_type(inputs[x])}{origin}") for x in feed]
    rows += [("Output", output.text) for output in outputs]
    rows.append(("Time", _describe_times(seconds, reference_seconds, session.threads)))
    rows.append(("Result", _describe_result(outputs, finding)))
    node = get_name(finding.node) if finding and finding.node else None
    failure = None
    if finding and finding.is_fault:
        failure = f"the module and ONNX Runtime disagree, {finding.text}"
    return Comparison(
        outputs, node, seconds, reference_seconds, session.threads, _format(rows), failure
    )


def compare(
    module: os.PathLike[str],
    request: Request,
    given: Mapping[str, Array] | bytes | None,
    threads: int | None,
    seed: int,
) -> Comparison:
    """Compares the `module` that `request` gave with ONNX Runtime, and raises if either fails.

    `given` is the inputs, the path of their file, or None for random ones.
    """
    session, constants = FileSession(module, threads, seed), request.options["constants"]
    with tempfile.TemporaryDirectory(prefix="dropforge-") as name:
        folder = Path(name)
        model = load_model(request, folder)
        if isinstance(given, bytes):
            needed = {spec.name for spec in session.get_inputs()}
            given = read_arrays(given, [x.name for x in model.graph.input if x.name in needed])
        try:
            reference = Reference(model, folder, session.threads)
            if given is None:
                feed = _choose_feed(
                    model.graph,
                    session,
                    lambda x: reference.run(_to_inputs(model.graph, {**x, **constants})),
                    seed,
                )
            else:
                feed = session.add_initial_state(_convert_feed(model.graph, given, constants))
            inputs = _to_inputs(model.graph, {**feed, **constants})
            subject = Subject(Graph(model), folder, request.options, session, feed, inputs)
            return _compare(subject, reference, ", random" if given is None else "")
        except ReferenceFailure as failure:
            raise Error(f"nothing was compared, since {failure}", failure.code) from failure
