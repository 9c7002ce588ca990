"""Records transformers' last logits for tiny models whose config.json is changed, as a user or a publisher would write it.

    python tests/reference/record_variants.py
"""

import json
import shutil
import tempfile
from pathlib import Path

import torch
import transformers as hf

FIXTURES = Path(__file__).parent.parent / "fixtures"
LOGITS = 16
FACTORS = dict(short_factor=[1 + pair / 4 for pair in range(8)], long_factor=[2.0 + pair for pair in range(8)])


def yarn(**settings):
    return dict(rope_parameters=None, rope_theta=1000.0, rope_scaling=dict(type="yarn", factor=4.0) | settings)


def unified_gemma4():
    text = json.loads((FIXTURES / "models" / "gemma4" / "config.json").read_text())["text_config"]
    del text["hidden_size_per_layer_input"]
    return dict(model_type="gemma4_unified", text_config=text | dict(model_type="gemma4_unified_text"))


# name: tiny model, changed fields (None removes one), tokens of the prompt, which are also the context served
VARIANTS = {
    "YaRN from max_position_embeddings": ("qwen3", yarn(), 45),
    "YaRN with attention_factor": ("qwen3", yarn(original_max_position_embeddings=128, attention_factor=0.8), 45),
    "YaRN with betas, not truncated": ("qwen3", yarn(original_max_position_embeddings=128, beta_fast=8, beta_slow=2, truncate=False), 45),
    "YaRN with mscale": ("qwen3", yarn(original_max_position_embeddings=128, mscale=2.0, mscale_all_dim=0.5), 45),
    "YaRN with no factor": ("qwen3", yarn(original_max_position_embeddings=64, factor=None), 45),
    "LongRoPE within the original context": ("phi3", {}, 32),
    "LongRoPE one token beyond it": ("phi3", {}, 33),
    "LongRoPE under its old name": ("phi3", dict(rope_parameters=None, partial_rotary_factor=0.5, rope_scaling=dict(FACTORS, type="su")), 45),
    "Phi-3 with plain rope": ("phi3", dict(rope_parameters=None, sliding_window=None), 45),
    "Mistral with no sliding_window field": ("mistral", dict(sliding_window=None), 45),
    "Mistral with layer_types": ("mistral", dict(head_dim=16, layer_types=["full_attention", "sliding_attention"] * 2), 45),
    "Qwen with max_window_layers": ("qwen3", dict(layer_types=None, use_sliding_window=True, sliding_window=9, max_window_layers=1), 45),
    "Qwen with a window that is turned off": ("qwen2", dict(layer_types=None, sliding_window=9, max_window_layers=1), 45),
    "Qwen3-MoE with num_experts": ("qwen3_moe", dict(num_local_experts=None, num_experts=8, num_experts_per_tok=1, norm_topk_prob=None), 45),
    "Gemma 3 with separate thetas": (
        "gemma3_text",
        dict(layer_types=None, rope_parameters=None, sliding_window_pattern=3, rope_theta=2000.0, rope_local_base_freq=100.0),
        45,
    ),
    "Gemma 4 as a unified model": ("gemma4", unified_gemma4(), 45),
}


@torch.no_grad()
def record(name, family, changes, tokens):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(FIXTURES / "models" / family, Path(scratch) / family))
        config = json.loads((folder / "config.json").read_text()) | changes
        config = {key: value for key, value in config.items() if value is not None or key not in changes}
        (folder / "config.json").write_text(json.dumps(config))
        model = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()
        prompt = json.loads((folder / "reference.json").read_text())["prompt"][:tokens]
        logits = model(torch.tensor([prompt])).logits[0, -1, :LOGITS]
    return dict(name=name, family=family, changes=changes, tokens=tokens, logits=[round(float(logit), 6) for logit in logits])


rows = [json.dumps(record(name, *variant)) for name, variant in VARIANTS.items()]
(FIXTURES / "variants.json").write_text("[\n" + ",\n".join(rows) + "\n]\n")
