"""The recipes of the tiny models with experts, latent attention or recurrent layers, for record_tiny.py."""

import json

import torch
import transformers as hf
from safetensors.torch import load_file, save_file

SHAPE = dict(
    hidden_size=64, intermediate_size=64, num_hidden_layers=4, num_attention_heads=4, num_key_value_heads=2,
    max_position_embeddings=512,
)
FEW_EXPERTS = dict(num_local_experts=4, num_experts_per_tok=2)
SIGMOID = dict(
    moe_intermediate_size=64, n_routed_experts=8, num_experts_per_tok=2, n_group=4, topk_group=2, routed_scaling_factor=1.5,
    first_k_dense_replace=2,
)
LATENT = dict(
    SHAPE, num_key_value_heads=4, q_lora_rank=32, kv_lora_rank=32, qk_rope_head_dim=16, qk_nope_head_dim=32, v_head_dim=24,
)
DEEPSEEK_YARN = dict(rope_type="yarn", rope_theta=1000.0, factor=4.0, original_max_position_embeddings=128, mscale=1.0, mscale_all_dim=1.0)
OSS_YARN = dict(rope_type="yarn", rope_theta=1000.0, factor=4.0, original_max_position_embeddings=128, truncate=False)
OSS = dict(SHAPE, **FEW_EXPERTS, head_dim=16, sliding_window=12, rope_parameters=OSS_YARN)
HYBRID = dict(
    SHAPE, head_dim=64, linear_key_head_dim=16, linear_value_head_dim=32, linear_num_key_heads=2, linear_num_value_heads=4,
    rope_parameters=dict(rope_type="default", rope_theta=1000.0, partial_rotary_factor=0.25, mrope_section=[3, 3, 2], mrope_interleaved=True),
)
QWEN_VISION = dict(depth=1, hidden_size=8, intermediate_size=8, num_heads=1, patch_size=2, out_hidden_size=64, num_position_embeddings=4)
GEMMA4 = dict(
    SHAPE, head_dim=16, global_head_dim=32, sliding_window=7, final_logit_softcapping=3.0, hidden_size_per_layer_input=0,
    layer_types=["sliding_attention", "full_attention"] * 2,
)
GEMMA4_LARGE = dict(GEMMA4, attention_k_eq_v=True, num_global_key_value_heads=1)
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def steady_routing(model, prompt):
    """Nudges each router until noise in its input, as rounding gives, sends no token of the prompt to other experts."""

    def nudge(router, inputs):
        weight = getattr(router, "proj", router).weight
        states, *rest = inputs
        rows = states.flatten(0, -2)
        noisy = torch.cat([rows] + [rows + 0.04 * rows.std() * torch.randn_like(rows) for _ in range(30)])

        def changes(candidate):
            weight.copy_(candidate)
            chosen = router.forward(noisy, *rest)[-1].sort().values.unflatten(0, (-1, len(rows)))
            return int((chosen != chosen[0]).any(-1).sum())

        best = weight.clone()
        fewest = changes(best)
        while fewest > 0:
            candidate = (best + 0.01 * torch.randn_like(best)).bfloat16().float()
            if (count := changes(candidate)) <= fewest:
                best, fewest = candidate, count
        weight.copy_(best)

    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.normal_(0, 0.1)
    for module in model.modules():
        if type(module).__name__.endswith("Router"):
            module.register_forward_pre_hook(nudge)
    model.bfloat16().float()(torch.tensor([prompt]))


def nearest_fp4(weights):
    """For rows of blocks of 32: each weight's E2M1 code, and each block's exponent."""
    blocks = weights.float().unflatten(-1, (-1, 32))
    exponents = (blocks.abs().amax(-1, keepdim=True) / 6).log2().ceil()
    return ((blocks / 2**exponents).unsqueeze(-1) - E2M1).abs().argmin(-1), exponents


def round_to_fp4(model, prompt):
    for name, parameter in model.named_parameters():
        if name.endswith(("gate_up_proj", "down_proj")):
            codes, exponents = nearest_fp4(parameter.transpose(1, 2))
            parameter.copy_((E2M1[codes] * 2**exponents).flatten(-2).transpose(1, 2))
    steady_routing(model, prompt)


def pack_fp4(folder):
    """As gpt-oss is published. transformers then reads the result, so it is still the judge of what these bytes mean."""
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        codes, exponents = nearest_fp4(tensors.pop(name).transpose(1, 2))
        tensors[name + "_blocks"] = (codes[..., 0::2] | codes[..., 1::2] << 4).to(torch.uint8).contiguous()
        tensors[name + "_scales"] = (exponents.squeeze(-1) + 127).to(torch.uint8).contiguous()
    save_file(tensors, folder / "model.safetensors", dict(format="pt"))
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = dict(quant_method="mxfp4")
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def temper_gemma4(model, prompt):
    """Its attention has no scale of its own, so the real models' gains on Q and K are small."""
    for name, parameter in model.named_parameters():
        if name.endswith(("q_norm.weight", "k_norm.weight")):
            parameter.mul_(0.5)
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.uniform_(0.6, 1.4)
    steady_routing(model, prompt)


def centre_qwen35(model, prompt):
    """Most of its norms multiply by 1 + w. Slow decays make a token depend on the whole prompt. Queries lean towards
    their keys, since a head's norm would make the sign of a product near zero decide its output."""
    for name, parameter in model.named_parameters():
        if "norm" in name and "linear_attn" not in name:
            parameter.sub_(1)
        elif name.endswith("A_log"):
            parameter.uniform_(-4, 0)
        elif "conv1d" in name:
            parameter.mul_(4)
        if "conv1d" in name or "in_proj_qkv" in name:
            keys = HYBRID["linear_num_key_heads"] * HYBRID["linear_key_head_dim"]
            parameter[:keys].mul_(0.4).add_(parameter[keys : 2 * keys])
    steady_routing(model, prompt)


def recipes(vocabulary):
    """By name: the config's class, its arguments, and the rest of a Recipe."""
    routed = dict(adjust=steady_routing)
    gemma4, qwen35 = dict(adjust=temper_gemma4), dict(adjust=centre_qwen35)
    hybrid_moe = dict(HYBRID, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=64, shared_expert_intermediate_size=32)
    del hybrid_moe["intermediate_size"]
    return {
        "mixtral": (hf.MixtralConfig, dict(SHAPE, **FEW_EXPERTS), routed),
        "granite": (
            hf.GraniteConfig,
            dict(SHAPE, embedding_multiplier=6.0, attention_multiplier=0.125, residual_multiplier=0.4, logits_scaling=1.5, tie_word_embeddings=True),
            {},
        ),
        "smollm3": (hf.SmolLM3Config, SHAPE, {}),
        "glm4_moe": (hf.Glm4MoeConfig, dict(SHAPE, **SIGMOID, head_dim=32, attention_bias=True, use_qk_norm=True), routed),
        "minimax_m2": (hf.MiniMaxM2Config, dict(SHAPE, **FEW_EXPERTS, head_dim=32, rotary_dim=16), routed),
        "gpt_oss": (hf.GptOssConfig, OSS, dict(adjust=round_to_fp4, repack=pack_fp4)),
        "gpt_oss_bf16": (hf.GptOssConfig, dict(OSS, swiglu_limit=1.0), routed),
        "deepseek_v3": (hf.DeepseekV3Config, dict(LATENT, **SIGMOID, rope_parameters=DEEPSEEK_YARN), routed),
        "glm4_moe_lite": (
            hf.Glm4MoeLiteConfig,
            dict(LATENT, q_lora_rank=None, moe_intermediate_size=64, n_routed_experts=4, num_experts_per_tok=2, norm_topk_prob=False, rope_interleave=False),
            routed,
        ),
        "qwen3_5": (
            hf.Qwen3_5Config, dict(text_config=dict(HYBRID, vocab_size=vocabulary), vision_config=QWEN_VISION),
            dict(qwen35, model_class=hf.AutoModelForImageTextToText),
        ),
        "qwen3_5_moe": (hf.Qwen3_5MoeTextConfig, dict(hybrid_moe, full_attention_interval=2), qwen35),
        "gemma4": (hf.Gemma4Config, dict(text_config=dict(GEMMA4_LARGE, vocab_size=vocabulary)), gemma4),
        "gemma4_moe": (
            hf.Gemma4TextConfig, dict(GEMMA4_LARGE, enable_moe_block=True, num_experts=5, top_k_experts=2, moe_intermediate_size=32),
            gemma4,
        ),
        "gemma4_e": (
            hf.Gemma4TextConfig,
            dict(GEMMA4, hidden_size_per_layer_input=32, vocab_size_per_layer_input=vocabulary, num_kv_shared_layers=2, use_double_wide_mlp=True),
            gemma4,
        ),
    }
