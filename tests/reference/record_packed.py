"""Quantises tiny models with each format's own library, and records what transformers computes from what that reads back.

    pip install torch transformers compressed-tensors "mlx[cpu]" mlx-lm auto-round
    pip install --no-deps autoawq auto-gptq
    python tests/reference/record_packed.py [NAME ...]

reference.json has a digest of each quantised matrix as float32, and the logits after the last two tokens of a prompt.
The tests take the tokenizer and the processor from the fixture that `base` names.
"""

import hashlib
import json
import re
import sys
import tempfile
from pathlib import Path

import mlx.core as mx
import mlx_lm.utils
import numpy as np
import tiny_families
import torch
import transformers as hf
from mlx.utils import tree_flatten
from packers import auto_round, awq, compressed, fp8_tiles, gptq
from safetensors.torch import load_file, save_file
from tiny_parts import FIXTURES, empty_folder, load_exactly, randomise, rounded, write_json

PROMPT = [(7 * index * index + 3) % 64 for index in range(24)]
SHAPE = dict(
    vocab_size=64, hidden_size=128, intermediate_size=192, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=1,
    head_dim=32, max_position_embeddings=512, bos_token_id=1, eos_token_id=2, pad_token_id=None,
)
# Every expert is picked, so that no near tie can be broken another way.
MOE = dict(SHAPE, num_attention_heads=2, moe_intermediate_size=64, num_experts=3, num_experts_per_tok=3, norm_topk_prob=True)
GPT2 = dict(vocab_size=64, n_embd=64, n_layer=2, n_head=2, n_positions=128, bos_token_id=1, eos_token_id=2)
SMALL = dict(SHAPE, hidden_size=64, intermediate_size=64, num_attention_heads=2)
ROUTED = dict(moe_intermediate_size=64, n_routed_experts=2, num_experts_per_tok=2, n_group=1, topk_group=1, first_k_dense_replace=1)
LOCAL = dict(num_local_experts=2, num_experts_per_tok=2)
LATENT = dict(SMALL, **ROUTED, num_key_value_heads=2, q_lora_rank=32, kv_lora_rank=64, qk_rope_head_dim=16, qk_nope_head_dim=32, v_head_dim=24)
HYBRID = dict(
    SMALL, head_dim=64, linear_key_head_dim=16, linear_value_head_dim=32, linear_num_key_heads=2, linear_num_value_heads=4,
    full_attention_interval=2, num_experts=2, num_experts_per_tok=2, moe_intermediate_size=64,
    shared_expert_intermediate_size=32, rope_parameters=tiny_families.HYBRID["rope_parameters"],
)
del LATENT["head_dim"], HYBRID["intermediate_size"]
LINEAR = r"_proj$|\.c_(attn|fc)$"
# Those of Qwen3.5's text model that multiply by 1 + w.
QWEN_NORMS = r"(?<!linear_attn\.)norm\.weight$"


class Source:
    """A model in floats, as transformers saves it."""

    def __init__(self, base, model_type=None, saving={}, adjust=lambda model: None, **arguments):
        self.base = base
        sees = not model_type or "vision_config" in arguments
        self.auto_class = hf.AutoModelForImageTextToText if sees else hf.AutoModelForCausalLM
        self.folder = Path(tempfile.mkdtemp())
        if model_type:
            model = self.auto_class.from_config(hf.AutoConfig.for_model(model_type, **arguments))
            randomise(model)
            adjust(model)
            model.bfloat16().save_pretrained(self.folder, **saving)
        origin = self.folder if model_type else FIXTURES / base
        self.config = json.loads((origin / "config.json").read_text())
        self.tensors = load_file(origin / "model.safetensors")

    def logits(self, values):
        write_json(self.folder / "config.json", self.config)
        tensors = {name: tensor.float().contiguous() for name, tensor in (self.tensors | values).items()}
        save_file(tensors, self.folder / "model.safetensors", {"format": "pt"})
        return load_exactly(self.auto_class, self.folder)(torch.tensor([PROMPT])).logits[0, -2:]


def quantise(source, packers, extras=()):
    """`packers` has a pattern for each packer. A module takes the first that it matches, and otherwise stays in floats."""
    saved, values = dict(source.tensors), {}
    for name, tensor in source.tensors.items():
        module = name.removesuffix(".weight")
        pack = next((pack for pattern, pack in packers.items() if re.search(pattern, module)), None)
        if not pack or tensor.dim() == 1:
            continue
        del saved[name]
        if tensor.dim() == 3:
            pieces, matrices = zip(*(pack(expert.float()) for expert in tensor))
            saved |= {name + key.removeprefix("weight"): torch.stack([each[key] for each in pieces]) for key in pieces[0]}
            values[name] = torch.stack(matrices)
            continue
        turn = torch.t if source.config["model_type"] == "gpt2" else torch.clone
        pieces, matrix = pack(turn(tensor.float()))
        saved |= {f"{module}.{key}": piece for key, piece in (pieces | {extra: torch.ones(1).bfloat16() for extra in extras}).items()}
        values[name] = turn(matrix)
    return saved, values


def write(name, source, saved, values, config, files={}, shards=1, digested=None, nested=False):
    """`values` replace the source's tensors. `config` is added to the source's, unless it has that `nested` in it."""
    folder = empty_folder(FIXTURES / "packed" / name)
    write_json(folder / "config.json", config if nested else source.config | config, None)
    for file, data in files.items():
        write_json(folder / file, data, None)
    for shard in range(shards):
        # Dealt in turn, so that a module's tensors are in different files.
        own = {key: saved[key].contiguous().clone() for key in sorted(saved)[shard::shards]}
        path = folder / ("model.safetensors" if shards == 1 else f"model-{shard + 1:05}-of-{shards:05}.safetensors")
        save_file(own, path, {"format": "pt"})
        path.chmod(0o644)
    digests = {manifest_name(key): digest(matrix) for key, matrix in singly(digested or values).items()}
    logits = [rounded(row) for row in source.logits(values)]
    write_json(folder / "reference.json", dict(base=source.base, prompt=PROMPT, logits=logits, digests=digests), None)


def digest(matrix):
    # Adding zero makes −0 into 0.
    return hashlib.sha256((matrix.float() + 0.0).contiguous().numpy().tobytes()).hexdigest()[:12]


def manifest_name(name):
    name = re.sub(r"^((language_model|model|transformer)\.)+", "", name).replace("block_sparse_moe", "mlp")
    name = re.sub(r"switch_mlp|experts\.switch_glu", "experts", name)
    return re.sub(r"\.w([123])\.", lambda found: f".{['gate', 'down', 'up'][int(found[1]) - 1]}_proj.", name)


def singly(values):
    """With stacked experts and heads apart, as a manifest has them."""
    apart = {}
    for name, tensor in values.items():
        owner, _, module = re.sub(r"switch_mlp|experts\.switch_glu", "experts", name).removesuffix(".weight").rpartition(".")
        if module == "embed_q":
            apart |= {f"{owner}.k_b_proj.{head}.weight": matrix.T for head, matrix in enumerate(tensor)}
        elif module == "unembed_out":
            apart |= {f"{owner}.v_b_proj.{head}.weight": matrix for head, matrix in enumerate(tensor)}
        elif owner.endswith(".experts"):
            members = ["gate_proj", "up_proj"] if module == "gate_up_proj" else [module]
            for expert, matrix in enumerate(tensor):
                apart |= {f"{owner}.{expert}.{member}.weight": rows for member, rows in zip(members, matrix.chunk(len(members)))}
        else:
            apart[name] = tensor
    return dict(sorted(apart.items()))


def record(name, source, packers, settings, extras=(), **options):
    write(name, source, *quantise(source, packers, extras), dict(quantization_config=settings) if settings else {}, **options)


def record_compressed(name, source, format, packers, extras=()):
    groups = {
        f"group_{index}": dict(targets=[f"re:.*{pattern}"], weights=pack.args.model_dump(mode="json"))
        for index, (pattern, pack) in enumerate(packers.items()) if pack
    }
    ignore = [f"re:.*{pattern}" for pattern, pack in packers.items() if not pack]
    settings = dict(quant_method="compressed-tensors", format=format, config_groups=groups, ignore=ignore, sparsity_config={}, transform_config={})
    saved, values = quantise(source, packers, extras)
    saved |= {f"model.layers.0.self_attn.{scale}": torch.ones(1) for scale in ("k_scale", "v_scale")}
    write(name, source, saved, values, dict(quantization_config=settings))


def from_mlx(array):
    if array.dtype == mx.bfloat16:
        return torch.from_numpy(np.array(array.astype(mx.float32))).bfloat16()
    return torch.from_numpy(np.array(array))


def mlx_values(arrays, module, settings):
    scales, biases = (arrays.get(f"{module}.{piece}") for piece in ("scales", "biases"))
    factors = [scales] if biases is None else [scales.astype(mx.float32), biases.astype(mx.float32)]
    return from_mlx(mx.dequantize(arrays[f"{module}.weight"], *factors, **settings, dtype=mx.float32))


def convert_with_mlx(source, overrides, published, tensors, mode="affine"):
    """mlx-lm converts the whole model. `overrides` has a pattern for each (group, bits), or for False. Returns the
    model, its config's new fields, the tensors to save, and what each quantised one stands for."""

    def predicate(path, _module):
        own = next((own for pattern, own in overrides.items() if re.search(pattern, path)), True)
        return own if isinstance(own, bool) else dict(group_size=own[0], bits=own[1], mode="affine")

    # mlx-lm expects the fields and names of the published checkpoints.
    write_json(source.folder / "config.json", source.config | published)
    save_file({key.removeprefix("transformer."): tensor.contiguous() for key, tensor in tensors.items()}, source.folder / "model.safetensors")
    model, config = mlx_lm.utils.quantize_model(*mlx_lm.utils.load_model(source.folder), 32, 4, mode, quant_predicate=predicate)
    arrays, settings = dict(tree_flatten(model.parameters())), config["quantization"]
    usual = dict(group_size=32, bits=4, mode=mode)
    modules = [key.removesuffix(".scales") for key in arrays if key.endswith(".scales")]
    values = {f"{module}.weight": mlx_values(arrays, module, settings.get(module, usual)) for module in modules}
    return model, dict(quantization=settings, quantization_config=settings), {key: from_mlx(array) for key, array in arrays.items()}, values


def record_mlx(name, source, overrides, published={}):
    _, config, saved, values = convert_with_mlx(source, overrides, published, source.tensors)
    if source.config["model_type"] == "gpt2":
        values = {key.replace("model.", "transformer."): matrix.T if ".h." in key else matrix for key, matrix in values.items()}
    write(name, source, saved, singly(values), config)


def record_mlx_family(name, source, overrides, published={}, tensors=None, mode="affine"):
    """For a model whose tensors mlx-lm rearranges. MLX's own logits confirm that they were put back rightly."""
    model, config, saved, values = convert_with_mlx(source, overrides, published, tensors or source.tensors, mode)
    restored = restore(source, saved | values)
    model.set_dtype(mx.float32)
    torch.testing.assert_close(from_mlx(model(mx.array([PROMPT]))[0, -2:]), source.logits(restored), atol=2e-3, rtol=0)
    write(name, source, saved, restored, config, digested=values)


def restore(source, arrays):
    """Each of the source's tensors, from the floats that MLX holds in its place."""
    held = {manifest_name(key): tensor.float() for key, tensor in arrays.items()}
    model_type = source.config["model_type"]

    def restored(name):
        if "kv_b_proj" in name:
            keys, values = (held[name.replace("kv_b_proj", own)] for own in ("embed_q", "unembed_out"))
            return torch.cat([keys.mT, values], 1).flatten(0, 1)
        if fused := re.fullmatch(r"(.*\.experts)\.(gate_up|down)_proj(_bias)?", name):
            stacks = [held[f"{fused[1]}.{member}_proj.{'bias' if fused[3] else 'weight'}"] for member in fused[2].split("_")]
            if model_type != "gpt_oss":
                return torch.cat(stacks, 1)
            in_turn = torch.stack(stacks, 2).flatten(1, 2)
            return in_turn if fused[3] else in_turn.mT
        if single := re.fullmatch(r"(.*\.experts)\.(\d+)(\..*)", name):
            return held[single[1] + single[3]][int(single[2])]
        if "conv1d" in name:
            return held[name].mT
        return held[name] - 1 if model_type.startswith("qwen3_5") and re.search(QWEN_NORMS, name) else held[name]

    return {key: restored(manifest_name(key)) for key in source.tensors if ".visual." not in key}


def record_mlx_qwen35(name, source):
    published = dict(text_config=source.config["text_config"] | dict(full_attention_interval=2))
    record_mlx_family(name, source, {r"mlp\.gate$|expert_gate$": (64, 8)}, published)


def record_mlx_gpt_oss(name, source):
    """mlx-lm converts only the published MXFP4, so the experts are given to it already apart. The second layer's stay
    in floats, which nothing but their names tells from transformers' own, since they are square."""
    tensors = {}
    for key, tensor in source.tensors.items():
        fused = re.fullmatch(r"(.*\.experts)\.(gate_up|down)_proj(_bias)?", key)
        if not fused:
            tensors[key] = tensor
            continue
        members = fused[2].split("_")
        for index, member in enumerate(members):
            own = tensor[..., index :: len(members)]
            tensors[f"{fused[1]}.{member}_proj.{'bias' if fused[3] else 'weight'}"] = own if fused[3] else own.mT
    published = dict(rope_theta=1000.0, rope_scaling=None)
    record_mlx_family(name, source, {r"1\.mlp\.experts": False, "router|self_attn": (64, 8)}, published, tensors, "mxfp4")


def record_mlx_vision(name, source, renamings, quantised="."):
    """As mlx-vlm saves a model that sees."""
    saved, values = {}, {}
    for key, tensor in source.tensors.items():
        renamed = key
        for pattern, to in renamings.items():
            renamed = re.sub(pattern, to, renamed)
        module = renamed.removesuffix(".weight")
        if tensor.dim() == 2 and re.search(quantised, key):
            pieces = mx.quantize(mx.array(tensor.float().numpy()).astype(mx.bfloat16), 32, 4)
            arrays = {f"{module}.{piece}": array for piece, array in zip(("weight", "scales", "biases"), pieces)}
            saved |= {piece: from_mlx(array) for piece, array in arrays.items()}
            values[key] = mlx_values(arrays, module, dict(group_size=32, bits=4))
        elif tensor.dim() > 2:
            saved[renamed], values[key] = tensor.movedim(1, -1), tensor
        elif source.config["model_type"] == "qwen3_5" and "visual" not in key and re.search(QWEN_NORMS, key):
            saved[renamed] = tensor.float() + 1
        else:
            saved[renamed] = tensor
    write(name, source, saved, values, dict(quantization=dict(group_size=32, bits=4)))


def record_kimi(name, source):
    """Kimi K2.5 is DeepSeek-V3 under `language_model`, beside a tower, with only its routed experts quantised."""
    pack = int_packed(4, group_size=32)
    saved, values = quantise(source, {r"\.experts\.": pack})
    saved = {f"language_model.{key}": tensor for key, tensor in saved.items()}
    saved |= {f"{module}.weight": torch.ones(8) for module in ("vision_tower.encoder.final_layernorm", "mm_projector.pre_norm")}
    settings = dict(
        quant_method="compressed-tensors", format="pack-quantized", quantization_status="compressed", kv_cache_scheme=None,
        config_groups=dict(group_0=dict(targets=["Linear"], weights=pack.args.model_dump(mode="json"))),
        ignore=["lm_head", "re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|gate_up|down)_proj.*"],
    )
    text_config = source.config | dict(model_type="kimi_k2", quantization_config=settings)
    write(name, source, saved, values, dict(model_type="kimi_k25", text_config=text_config, vision_config={}), nested=True)


def record_fp8(name, source, in_floats, scale_dtype=torch.float32, extra_layer=False):
    """As DeepSeek, MiniMax and Qwen publish it."""
    saved, values = quantise(source, {in_floats: None, r"\.layers\.": fp8_tiles(128, 128, scale_dtype)})
    if extra_layer:
        layers = source.config["num_hidden_layers"]
        saved |= {key.replace("layers.0.", f"layers.{layers}."): tensor for key, tensor in saved.items() if "layers.0.self_attn.q_a" in key}
    skipped = [key.removesuffix(".weight") for key, tensor in source.tensors.items() if tensor.dim() > 1 and key not in values]
    settings = dict(quant_method="fp8", fmt="e4m3", activation_scheme="dynamic", weight_block_size=[128, 128], modules_to_not_convert=skipped)
    write(name, source, saved, values, dict(quantization_config=settings))


def decoder(model_type, shape=SHAPE, **arguments):
    return Source("models/qwen3", model_type, **(shape | arguments))


def strengthen_experts(model):
    """`randomise` takes a stack for one wide matrix, which leaves its experts too faint to show in the logits."""
    for name, parameter in model.named_parameters():
        if ".experts." in name and parameter.dim() == 3:
            parameter.mul_(parameter.shape[1] ** 0.5)
        elif type(model).__name__.startswith("Qwen3_5") and re.search(QWEN_NORMS, name):
            parameter.sub_(1)


def routed(model_type, shape, **arguments):
    return decoder(model_type, shape, adjust=strengthen_experts, **arguments)


def qwen35_moe(**arguments):
    return routed("qwen3_5_moe", dict(text_config=HYBRID, vision_config=tiny_families.QWEN_VISION), **arguments)


def int_packed(bits, **arguments):
    return compressed(packed=True, num_bits=bits, **arguments)


AWQ = dict(quant_method="awq", bits=4, version="GEMM", zero_point=True)
GPTQ = dict(quant_method="gptq", bits=4, checkpoint_format="gptq")
ROPE = dict(rope_theta=10000.0)
RECIPES = {
    "awq": lambda name: record(name, decoder("llama"), {LINEAR: awq(32)}, AWQ | dict(group_size=32), shards=2),
    "awq-moe": lambda name: record(name, decoder("qwen3_moe", MOE), {LINEAR: awq(64)}, AWQ | dict(group_size=64)),
    # A group of 128 does not divide down_proj's 192 columns.
    "gptq-act-order": lambda name: record(
        name, decoder("qwen2", tie_word_embeddings=True),
        {
            "q_proj": gptq(8, 32, False, True), "k_proj": gptq(3, 32, False, True), "o_proj": gptq(2, 16, False, True),
            "down_proj": gptq(4, 128, False, True), LINEAR: gptq(4, 32, False, True),
        },
        GPTQ | dict(group_size=32, sym=False, desc_act=True, dynamic={
            r"+:.*q_proj": dict(bits=8), r"+:.*k_proj": dict(bits=3), r"+:.*o_proj": dict(bits=2, group_size=16),
            r"+:.*down_proj": dict(group_size=128),
        }),
    ),
    "gptq-gpt2": lambda name: record(
        name, decoder("gpt2", GPT2), {LINEAR: gptq(4, -1, True)}, None,
        files={"quantize_config.json": dict(bits=4, group_size=-1, sym=True, desc_act=True)},
    ),
    "gptq-moe": lambda name: record(
        name, decoder("qwen3_moe", MOE), {LINEAR: gptq(4, 32, True, zero_bias=True)}, GPTQ | dict(group_size=32, sym=True, desc_act=False),
    ),
    "gptq-llava": lambda name: record(
        name, Source("vision/llava"), {r"language_model.*_proj$": gptq(4, 32, True)}, GPTQ | dict(group_size=32, sym=True, desc_act=False),
    ),
    "auto-round": lambda name: record(
        name, decoder("phi3", num_hidden_layers=1), {"o_proj": auto_round(8, 64), LINEAR: auto_round(4, 64)},
        dict(
            quant_method="auto-round", packing_format="auto_round", data_type="int", bits=4, group_size=64, sym=False,
            extra_config={"model.layers.0.self_attn.o_proj": dict(bits=8)},
        ),
    ),
    "compressed-packed": lambda name: record_compressed(
        name, decoder("mistral"), "pack-quantized",
        {
            r"0\.self_attn\.k_proj": None, "q_proj": int_packed(8, strategy="channel", symmetric=False),
            "v_proj": int_packed(3, group_size=32, symmetric=False), "o_proj": int_packed(4, strategy="channel"),
            "down_proj": int_packed(4, group_size=64, symmetric=False, actorder=True), "_proj|lm_head": int_packed(4, group_size=128),
        },
    ),
    "compressed-moe": lambda name: record_compressed(
        name, decoder("qwen3_moe", MOE), "pack-quantized",
        {r"1\.mlp\.experts": int_packed(8, group_size=64, symmetric=False), LINEAR: int_packed(4, group_size=32)},
    ),
    "compressed-int8": lambda name: record_compressed(
        name, decoder("gemma3_text", num_hidden_layers=1, query_pre_attn_scalar=32), "int-quantized",
        {"q_proj": compressed(strategy="tensor"), "o_proj": compressed(strategy="channel", symmetric=False), LINEAR: compressed(strategy="channel")},
        extras=["input_scale", "input_zero_point"],
    ),
    "compressed-fp8": lambda name: record_compressed(
        name, decoder("qwen3", num_hidden_layers=1), "float-quantized",
        {
            "self_attn.*_proj": compressed(type="float", strategy="channel"), "down_proj": compressed(type="float", strategy="tensor"),
            LINEAR: compressed(type="float", strategy="block", block_structure=[128, 128]),
        },
        extras=["input_scale"],
    ),
    # The tile does not divide a row.
    "fp8-fused": lambda name: record(
        name, decoder("qwen3_moe", MOE, num_hidden_layers=1, saving=dict(save_original_format=False)),
        {LINEAR: fp8_tiles(32, 80)}, dict(quant_method="fp8", fmt="e4m3", activation_scheme="dynamic", weight_block_size=[32, 80]),
    ),
    "mlx": lambda name: record_mlx(
        name, decoder("qwen3", tie_word_embeddings=True),
        {"embed": (64, 6), "q_proj": (64, 5), "k_proj": (32, 3), "v_proj": (128, 8), "o_proj": (32, 2), r"1\.mlp\.up": False}, ROPE,
    ),
    "mlx-moe": lambda name: record_mlx(
        name, decoder("qwen3_moe", MOE, num_hidden_layers=1), {r"mlp\.gate$": (64, 8)}, ROPE | dict(num_experts=3),
    ),
    "mlx-gpt2": lambda name: record_mlx(name, decoder("gpt2", GPT2), {r"attn\.c_proj": False}, dict(n_ctx=128)),
    "mlx-smolvlm": lambda name: record_mlx_vision(name, Source("vision/idefics3"), {r"^model\.": "", r"^text_model\.|^(?=lm_head)": "language_model."}),
    "awq-glm": lambda name: record(
        name, routed("glm4_moe", SMALL | ROUTED, attention_bias=True, use_qk_norm=True), {LINEAR: awq(32)}, AWQ | dict(group_size=32),
    ),
    "compressed-kimi": lambda name: record_kimi(name, routed("deepseek_v3", LATENT)),
    # Tiles are cut short both ways: kv_a_proj_with_mqa is 144 by 192.
    "fp8-deepseek": lambda name: record_fp8(
        name, routed("deepseek_v3", LATENT, hidden_size=192, kv_lora_rank=128, v_head_dim=40), r"mlp\.gate$", extra_layer=True,
    ),
    "fp8-minimax": lambda name: record_fp8(name, routed("minimax_m2", SMALL | LOCAL, intermediate_size=192, num_hidden_layers=1), r"moe\.gate$"),
    "fp8-qwen3_5": lambda name: record_fp8(name, qwen35_moe(), r"visual|conv1d|in_proj_[ab]$|mlp\.gate$|expert_gate$", torch.bfloat16),
    "mlx-gemma4": lambda name: record_mlx_family(
        name,
        routed(
            "gemma4_text", SMALL, global_head_dim=32, layer_types=["sliding_attention", "full_attention"], sliding_window=7,
            hidden_size_per_layer_input=0, enable_moe_block=True, num_experts=2, top_k_experts=2, moe_intermediate_size=32,
        ),
        {"router": (64, 8)}, dict(global_head_dim=32, num_kv_shared_layers=0),
    ),
    "mlx-glm-flash": lambda name: record_mlx_family(
        name, routed("glm4_moe_lite", LATENT), {r"0\.self_attn\.(embed_q|unembed_out)": False}, ROPE,
    ),
    "mlx-gpt-oss": lambda name: record_mlx_gpt_oss(
        name, routed("gpt_oss", SMALL | LOCAL, sliding_window=12, rope_parameters=dict(rope_type="default", rope_theta=1000.0)),
    ),
    "mlx-qwen3_5": lambda name: record_mlx_qwen35(name, qwen35_moe(saving=dict(save_original_format=False))),
    "mlx-qwen3_5-vision": lambda name: record_mlx_vision(
        name, Source("vision/qwen3_5"),
        {r"^model\.language_model": "language_model.model", r"^model\.visual": "vision_tower", r"^lm_head": "language_model.lm_head"},
        quantised="language_model|lm_head",
    ),
}

for name in sys.argv[1:] or RECIPES:
    torch.manual_seed(7)
    RECIPES[name](name)
