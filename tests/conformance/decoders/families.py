"""Exports decoders with random weights, as Optimum writes each family: families.py FOLDER [FAMILY...]"""

import sys
import warnings
from functools import partial
from pathlib import Path

TOKENS = {"vocab_size": 97, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SMALL = TOKENS | {"hidden_size": 64, "num_attention_heads": 4, "initializer_range": 0.15}
LAYERS = SMALL | {"num_hidden_layers": 2}
PLAIN = LAYERS | {"intermediate_size": 96, "max_position_embeddings": 512}
GROUPED = PLAIN | {"num_key_value_heads": 2}
WINDOWED = GROUPED | {"head_dim": 16, "sliding_window": 20}
BART = TOKENS | {"d_model": 64, "max_position_embeddings": 512, "init_std": 0.15, "decoder_start_token_id": 0}
for side in ("encoder", "decoder"):
    BART |= {f"{side}_layers": 2, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 96}

# The model type, and its settings.
FAMILIES = {
    "bart": ("bart", BART),
    "bigcode": ("gpt_bigcode", LAYERS | {"n_positions": 512}),
    "bloom": ("bloom", LAYERS),
    "falcon": ("falcon", LAYERS),
    "gemma2": ("gemma2", WINDOWED),
    "gemma3": ("gemma3_text", WINDOWED | {"layer_types": ["sliding_attention", "full_attention"]}),
    "gpt2": ("gpt2", LAYERS | {"n_positions": 512}),
    "gptj": ("gptj", LAYERS | {"n_positions": 512, "rotary_dim": 8}),
    "llama": ("llama", GROUPED),
    "llama-eager": ("llama", GROUPED | {"attn_implementation": "eager"}),
    "marian": ("marian", BART),
    "mistral": ("mistral", WINDOWED),
    "mpt": ("mpt", LAYERS | {"max_seq_len": 300}),
    "neo": ("gpt_neo", SMALL | {"num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 20}),
    "neox": ("gpt_neox", PLAIN),
    "opt": ("opt", PLAIN | {"ffn_dim": 96, "word_embed_proj_dim": 64, "init_std": 0.15}),
    "phi": ("phi", PLAIN),
    "phi3": ("phi3", GROUPED),
    "qwen2": ("qwen2", GROUPED),
    "qwen3": ("qwen3", GROUPED | {"head_dim": 32}),
    "t5": ("t5", TOKENS | {"d_model": 64, "d_kv": 16, "d_ff": 96, "num_layers": 2, "decoder_start_token_id": 0}),
}


def optimum_exporter():
    """Optimum was written for the exporter that traces, which is no longer PyTorch's default."""
    import torch

    torch.onnx.export = partial(torch.onnx.export, dynamo=False)
    import optimum.exporters.onnx

    return optimum.exporters.onnx


def export(name, folder):
    import torch
    import transformers

    kind, settings = FAMILIES[name]
    config = transformers.AutoConfig.for_model(kind, **settings)
    loader = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    task = "text2text-generation-with-past" if config.is_encoder_decoder else "text-generation-with-past"
    torch.manual_seed(0)
    optimum_exporter().onnx_export_from_model(loader.from_config(config).eval(), folder, task=task, do_validation=False)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for family in sys.argv[2:] or FAMILIES:
        if not list(Path(sys.argv[1], family).glob("*.onnx")):
            export(family, Path(sys.argv[1], family))
