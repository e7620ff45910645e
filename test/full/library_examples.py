"""Each library's usual example, as a program for the environment of requirements-libraries.txt.

    library_examples.py LIBRARY ROUTE FOLDER

It saves its results in the folder, with the evidence of what ran its models.
"""

import pickle
import sys
import wave
from pathlib import Path

import numpy as np

MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = [
    "The weather is lovely today.",
    "It is so sunny outside!",
    "He drove to the stadium, although the match had been called off an hour before.",
]
LINES = ["Invoice number 20417", "Total due: 86.50", "Thank you for your order"]
PLUGIN = "DropforgeExecutionProvider"


def piper(folder, provider):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    model, _ = (hf_hub_download("rhasspy/piper-voices", VOICE + x) for x in ("", ".json"))
    voice = PiperVoice.load(model)
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    with wave.open(str(folder / "speech.wav"), "wb") as file:
        voice.synthesize_wav(" ".join(SENTENCES[:2]), file, without_noise)
    with wave.open(str(folder / "speech.wav")) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
    return {"audio": samples / np.float32(2**15)}


def read_speech(folder):
    """Piper's speech twice, between silences, at 16 kHz."""
    from faster_whisper import decode_audio

    speech, silence = decode_audio(str(folder / "speech.wav")), np.zeros(48000, np.float32)
    return np.concatenate([silence, speech, silence, speech, silence])


def silero_vad(folder, provider):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, audio = load_silero_vad(onnx=True), torch.from_numpy(read_speech(folder))
    return {
        "timestamps": get_speech_timestamps(audio, model, return_seconds=True),
        "probabilities": model.audio_forward(audio, 16000).numpy(),
        "probabilities at 8 kHz": model.audio_forward(audio[::2], 8000).numpy(),
    }


def faster_whisper(folder, provider):
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    audio = read_speech(folder)
    return {
        "timestamps": get_speech_timestamps(audio),
        "probabilities": get_vad_model()(audio[: len(audio) // 512 * 512]),
    }


def magika(folder, provider):
    from magika import Magika

    model = Magika()
    results = [
        model.identify_bytes(b"function log(msg) {console.log(msg);}"),
        *model.identify_paths([Path(__file__), folder / "speech.wav"]),
    ]
    return {
        "labels": [str(x.output.label) for x in results],
        "scores": np.array([x.score for x in results]),
    }


def draw_page():
    from PIL import Image, ImageDraw, ImageFont

    page = Image.new("RGB", (520, 240), "white")
    for row, line in enumerate(LINES):
        ImageDraw.Draw(page).text((30, 30 + 64 * row), line, "black", ImageFont.load_default(34))
    return np.asarray(page)


def rapidocr(folder, provider):
    from rapidocr import RapidOCR

    result = RapidOCR()(draw_page())
    return {"texts": list(result.txts), "boxes": result.boxes, "scores": np.array(result.scores)}


def rapidocr_onnxruntime(folder, provider):
    from rapidocr_onnxruntime import RapidOCR

    result, _ = RapidOCR()(draw_page())
    boxes, texts, scores = zip(*result, strict=True)
    return {"texts": list(texts), "boxes": np.array(boxes), "scores": np.array(scores)}


def fastembed(folder, provider):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import constants, snapshot_download

    # fastembed takes any snapshot in the cache to be complete, and other tests fetch single files.
    snapshot_download(MINILM, allow_patterns=["*.json", "onnx/model.onnx"])
    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), dim=384)
    choice = {"providers": [provider]} if provider else {}
    model = TextEmbedding(MINILM, cache_dir=constants.HF_HUB_CACHE, **choice)
    return {"embeddings": np.array(list(model.embed(SENTENCES)))}


def optimum(folder, provider):
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    choice = {"provider": provider} if provider else {}
    model = ORTModelForFeatureExtraction.from_pretrained(
        MINILM, subfolder="onnx", file_name="model.onnx", **choice
    )
    inputs = AutoTokenizer.from_pretrained(MINILM)(SENTENCES, padding=True, return_tensors="pt")
    plain = model(**inputs).last_hidden_state.numpy()
    model.use_io_binding = True
    return {"states": plain, "states with IO binding": model(**inputs).last_hidden_state.numpy()}


def sentence_transformers(folder, provider):
    from sentence_transformers import SentenceTransformer

    choice = {"file_name": "onnx/model.onnx"} | ({"provider": provider} if provider else {})
    model = SentenceTransformer(MINILM, backend="onnx", model_kwargs=choice)
    return {"embeddings": model.encode(SENTENCES)}


def watch(owner, method, record):
    """Has `record` called with the object, after each call of a class's method."""
    original = getattr(owner, method)

    def call(self, *arguments, **keywords):
        result = original(self, *arguments, **keywords)
        record(self)
        return result

    setattr(owner, method, call)


def use_route(route, engines):
    """Returns the provider to name, if any. Each run then adds what computed it to `engines`."""
    if route in ("replace", "assign"):
        import dropforge

        watch(dropforge.Session, "run", lambda _: engines.add("Dropforge"))
        if route == "replace":
            dropforge.replace_onnxruntime()
        else:
            sys.modules["onnxruntime"] = dropforge
        return None

    import onnxruntime

    def list_providers(session):
        engines.update(x.ep_name for x in session.get_provider_graph_assignment_info())

    def open_and_record(self, model, sess_options=None, *arguments, **keywords):
        options = sess_options or onnxruntime.SessionOptions()
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        open_session(self, model, options, *arguments, **keywords)

    open_session = onnxruntime.InferenceSession.__init__
    onnxruntime.InferenceSession.__init__ = open_and_record
    watch(onnxruntime.InferenceSession, "run", list_providers)
    if route == "plugin":
        from dropforge import onnxruntime_ep

        onnxruntime_ep.register()
        return PLUGIN
    return None


if __name__ == "__main__":
    library, route, folder = sys.argv[1:]
    engines = set()
    results = globals()[library](Path(folder), use_route(route, engines))
    Path(folder, "results.pickle").write_bytes(pickle.dumps((results, engines)))
