"""llama.cpp as a peer: SmolLM2 in its Q4_0 format, timed by its own `llama-bench`."""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path

from language_models import FOLDER, MODEL

Q4_0 = FOLDER / "q4_0.gguf"


def write_float32_gguf(path: Path) -> None:
    import gguf
    import transformers
    from huggingface_hub import hf_hub_download

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32").model
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    bpe = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_bytes())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    writer.add_token_merges(bpe["merges"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in model.state_dict().items():
        weight = tensor.numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring features, and transformers the two halves of a head.
            halves = weight.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(f"model.{name}", [".weight"]), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def run(*command: object) -> str:
    """The command's output. Its log is shown only if it fails."""
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr}")
    return result.stdout


def write_q4_0(llama_bench: Path) -> None:
    """Write the file with the `llama-quantize` that is beside `llama_bench`."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        source, draft = Path(scratch, "float32.gguf"), Path(scratch, Q4_0.name)
        write_float32_gguf(source)
        run(llama_bench.with_name("llama-quantize"), source, draft, "Q4_0")
        draft.rename(Q4_0)


def time_token(llama_bench: Path, context: int, tokens: int, threads: int) -> float:
    """The seconds for a token, with flash attention or without, whichever is faster."""
    output = run(
        llama_bench, "--model", Q4_0, "--threads", threads, "--n-gpu-layers", 0, "--output", "json",
        "--n-prompt", 0, "--n-depth", context, "--n-gen", tokens, "--repetitions", 3,
        "--flash-attn", "0,1",
    )  # fmt: skip
    nanoseconds: float = min(statistics.median(test["samples_ns"]) for test in json.loads(output))
    return nanoseconds / 1e9 / tokens
