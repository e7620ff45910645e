"""Measure DistilBERT's accuracy at telling positive reviews from negative ones, in each precision.

The sentences are from the product reviews that Hu and Liu collected (Mining and Summarizing
Customer Reviews, KDD 2004). Hutto and Gilbert had each rated by at least 20 people (VADER: A
Parsimonious Rule-based Model for Sentiment Analysis of Social Media Text, ICWSM 2014), and publish
the ratings with the source of vaderSentiment, under the MIT licence. The model was trained on
reviews of films.
"""

import argparse
import random
import tarfile
from typing import IO, Any

import numpy as np
from engines import open_onnxruntime
from packages import download
from suites import find_low_precision_file

import dropforge

ARCHIVE = "vaderSentiment-3.3.2/additional_resources/hutto_ICWSM_2014.tar.gz"
RATINGS = "hutto_ICWSM_2014/amazonReviewSnippets_GroundTruth.txt"
NEUTRAL = 1.0
"""Ratings go from -4 to 4. The model has no class for a sentence that is nearer to 0 than this."""
PRECISIONS: dict[str, dict[str, Any]] = {
    "float32": {},
    "--quantize=int8": {"quantize": "int8"},
    "--quantize=int4": {"quantize": "int4"},
    "--precision=bfloat16": {"precision": "bfloat16"},
}


def open_member(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    member = archive.extractfile(name)
    assert member, f"{name} is not a file"
    return member


def read_reviews(count: int) -> list[tuple[str, bool]]:
    """Sentences, and whether each is positive. They are the same ones on every call."""
    with (
        tarfile.open(download("vaderSentiment==3.3.2", source=True)) as source,
        tarfile.open(fileobj=open_member(source, ARCHIVE)) as resources,
    ):
        rows = [line.decode().strip().split("\t") for line in open_member(resources, RATINGS)]
    reviews = [(text, float(mean) > 0) for _, mean, text in rows if abs(float(mean)) >= NEUTRAL]
    random.Random(0).shuffle(reviews)
    return reviews[:count]


def tokenize(sentences: tuple[str, ...]) -> list[dict[str, Any]]:
    """One sentence for each run, since ONNX's dynamic quantisation takes a scale from a batch."""
    import published
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(published.SENTIMENT)
    options = {"return_tensors": "np", "return_token_type_ids": False}
    return [dict(tokenizer([sentence], **options)) for sentence in sentences]


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run accuracy", description=__doc__)
    parser.add_argument("--examples", type=int, default=1000, help="the most sentences to use")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu", metavar="NAME", help="compile for this CPU")
    cli = parser.parse_args()
    if cli.examples < 1:
        parser.error("--examples must be at least 1")
    model, quantized = (
        find_low_precision_file(name) / "model.onnx" for name in ("distilbert", "distilbert_int8")
    )
    sentences, labels = zip(*read_reviews(cli.examples), strict=True)
    runs = tokenize(sentences)

    def classify(session: Any) -> Any:
        return np.concatenate([session.run(None, inputs)[0] for inputs in runs])

    reference = classify(open_onnxruntime(model, cli.threads))

    def report(engine: str, logits: Any) -> None:
        answers = logits.argmax(1)
        accuracy, changed = np.mean(answers == labels), np.sum(answers != reference.argmax(1))
        error = np.linalg.norm(logits - reference) / np.linalg.norm(reference)
        print(f"{engine:34}{accuracy:9.1%}{changed:17}{error:17.2g}", flush=True)

    print(f"{len(labels)} sentences, of which {sum(labels)} are positive\n")
    print(f"{'Engine':34}{'Accuracy':>9}{'Changed answers':>17}{'Error of logits':>17}")
    report("ONNX Runtime, float32", reference)
    report("ONNX Runtime, int8", classify(open_onnxruntime(quantized, cli.threads, exact=True)))
    for name, options in PRECISIONS.items():
        module = dropforge.compile(model, cpu=cli.cpu, **options)
        report(f"Dropforge, {name}", classify(dropforge.Session(module, threads=cli.threads)))


if __name__ == "__main__":
    main()
