"""Makes the files that bench/decoders.py times, each with its makers' exporter: decoder_models.py FOLDER [NAME...]

What the folder has already is kept. The weights come from the Hugging Face hub.
"""

import ctypes
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/conformance/decoders"))

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHISPER = "openai/whisper-tiny"
SENTENCE = (
    "Please turn on the kitchen light, set a timer for twenty minutes, and then tell me what the weather will be."
)
# A layer's tensors, by their names on the hub, in ExecuTorch and in llama.cpp.
LAYER_NAMES = [
    ("self_attn.q_proj", "attention.wq", "attn_q"),
    ("self_attn.k_proj", "attention.wk", "attn_k"),
    ("self_attn.v_proj", "attention.wv", "attn_v"),
    ("self_attn.o_proj", "attention.wo", "attn_output"),
    ("mlp.gate_proj", "feed_forward.w1", "ffn_gate"),
    ("mlp.down_proj", "feed_forward.w2", "ffn_down"),
    ("mlp.up_proj", "feed_forward.w3", "ffn_up"),
    ("input_layernorm", "attention_norm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm", "ffn_norm"),
]


def snapshot(name: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def optimum(name: str, task: str) -> Callable[[Path], None]:
    def export(path: Path) -> None:
        from families import optimum_exporter

        optimum_exporter().main_export(name, path.parent, task=task, do_validation=False)

    return export


def genai(path: Path) -> None:
    options: list[str | Path] = [
        "-i",
        snapshot(SMOLLM2),
        "-o",
        path.parent,
        "-c",
        path.parent,
        "-p",
        "int4",
        "-e",
        "cpu",
    ]
    subprocess.run([sys.executable, "-m", "onnxruntime_genai.models.builder", *options], check=True)


def without_accuracy_level(path: Path) -> None:
    """The same weights, but the products may not round their inputs."""
    import onnx

    model = onnx.load(path.with_name("model.onnx"), load_external_data=False)
    for node in model.graph.node:
        for attribute in [attribute for attribute in node.attribute if attribute.name == "accuracy_level"]:
            node.attribute.remove(attribute)
    path.write_bytes(model.SerializeToString())


def llama_weights(layer_name: str, column: int) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """SmolLM2's config, its tensors, and its layers under other names, with each rotated pair side by side."""
    from safetensors.torch import load_file

    config = json.loads((snapshot(SMOLLM2) / "config.json").read_text())
    weights = {name: tensor.float() for name, tensor in load_file(snapshot(SMOLLM2) / "model.safetensors").items()}
    pairs = config["hidden_size"] // config["num_attention_heads"] // 2
    layers = {}
    for layer in range(config["num_hidden_layers"]):
        for names in LAYER_NAMES:
            tensor = weights[f"model.layers.{layer}.{names[0]}.weight"]
            if names[0].endswith(("q_proj", "k_proj")):
                tensor = tensor.view(-1, 2, pairs, tensor.shape[1]).transpose(1, 2).reshape(tensor.shape)
            layers[f"{layer_name}.{layer}.{names[column]}.weight"] = tensor
    return config, weights, layers


def pte(path: Path) -> None:
    import torch

    config, weights, layers = llama_weights("layers", 1)
    embedding = weights["model.embed_tokens.weight"]
    ends = {"tok_embeddings.weight": embedding, "output.weight": embedding.clone()}
    params = {
        "dim": config["hidden_size"],
        "hidden_dim": config["intermediate_size"],
        "n_heads": config["num_attention_heads"],
        "n_kv_heads": config["num_key_value_heads"],
        "n_layers": config["num_hidden_layers"],
        "norm_eps": config["rms_norm_eps"],
        "rope_theta": config["rope_theta"],
        "vocab_size": config["vocab_size"],
    }
    torch.save(layers | ends | {"norm.weight": weights["model.norm.weight"]}, path.with_name("w.pth"))
    path.with_name("params.json").write_text(json.dumps(params))
    options = "-c w.pth -p params.json -kv -d fp32 --use_sdpa_with_kv_cache -X --xnnpack-extended-ops"
    options += " --max_seq_length 1024 --max_context_length 1024 -qmode 8da4w --group_size 32 -E 8,0"
    options += " --disable_dynamic_shape"  # one token at a time; with a dynamic length, the export takes far longer
    module = "executorch.examples.models.llama.export_llama"
    subprocess.run([sys.executable, "-m", module, *options.split(), "-n", path.name], cwd=path.parent, check=True)
    path.with_name("w.pth").unlink()


def gguf_q4_0(path: Path) -> None:
    """Written in float without a tokeniser, and then quantised by llama.cpp itself."""
    import gguf
    import llama_cpp

    config, weights, layers = llama_weights("blk", 2)
    floats = path.with_suffix(".f32")
    writer = gguf.GGUFWriter(floats, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    ends = {"token_embd.weight": "model.embed_tokens.weight", "output_norm.weight": "model.norm.weight"}
    for name, tensor in (layers | {name: weights[known] for name, known in ends.items()}).items():
        writer.add_tensor(name, np.ascontiguousarray(tensor.numpy()))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype, params.nthread = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0, 1
    if llama_cpp.llama_model_quantize(bytes(floats), bytes(path), ctypes.byref(params)):
        raise RuntimeError("llama.cpp could not quantise the model")
    floats.unlink()


def ctranslate2(path: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(WHISPER, copy_files=["tokenizer.json"]).convert(str(path.parent), force=True)


def speech(path: Path) -> None:
    subprocess.run(["espeak-ng", "-s", "135", "-w", path, SENTENCE], check=True)


MAKERS: dict[str, Callable[[Path], None]] = {
    "smollm2/model.onnx": optimum(SMOLLM2, "text-generation-with-past"),
    "smollm2-genai-q4/model.onnx": genai,
    "smollm2-genai-q4/exact.onnx": without_accuracy_level,
    "smollm2-gguf/q4_0.gguf": gguf_q4_0,
    "smollm2-pte/model-8da4w.pte": pte,
    "distilgpt2/model.onnx": optimum("distilbert/distilgpt2", "text-generation-with-past"),
    "whisper-tiny/encoder_model.onnx": optimum(WHISPER, "automatic-speech-recognition-with-past"),
    "whisper-tiny/speech.wav": speech,
    "whisper-tiny-ct2/model.bin": ctranslate2,
}


def main() -> None:
    for name in sys.argv[2:] or MAKERS:
        path = Path(sys.argv[1]).resolve() / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            MAKERS[name](path)


if __name__ == "__main__":
    main()
