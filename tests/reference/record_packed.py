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
LINEAR = r"_proj$|\.c_(attn|fc)$"


class Source:
    """A model in floats, as transformers saves it."""

    def __init__(self, base, model_type=None, saving={}, **arguments):
        self.base = base
        self.auto_class = hf.AutoModelForCausalLM if model_type else hf.AutoModelForImageTextToText
        self.folder = Path(tempfile.mkdtemp())
        if model_type:
            model = self.auto_class.from_config(hf.AutoConfig.for_model(model_type, **arguments))
            randomise(model)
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


def write(name, source, saved, values, config, files={}, shards=1):
    folder = empty_folder(FIXTURES / "packed" / name)
    write_json(folder / "config.json", source.config | config, None)
    for file, data in files.items():
        write_json(folder / file, data, None)
    for shard in range(shards):
        # Dealt in turn, so that a module's tensors are in different files.
        own = {key: saved[key].contiguous().clone() for key in sorted(saved)[shard::shards]}
        path = folder / ("model.safetensors" if shards == 1 else f"model-{shard + 1:05}-of-{shards:05}.safetensors")
        save_file(own, path, {"format": "pt"})
        path.chmod(0o644)
    digests = {key: digest(matrix) for key, matrix in singly(values).items()}
    logits = [rounded(row) for row in source.logits(values)]
    write_json(folder / "reference.json", dict(base=source.base, prompt=PROMPT, logits=logits, digests=digests), None)


def digest(matrix):
    # Adding zero makes −0 into 0.
    return hashlib.sha256((matrix.float() + 0.0).contiguous().numpy().tobytes()).hexdigest()[:12]


def singly(values):
    """With fused experts apart, as a manifest has them."""
    apart = {name: matrix for name, matrix in values.items() if name.endswith(".weight")}
    for name in values.keys() - apart.keys():
        owner, fused = name.rsplit(".", 1)
        members = ["gate_proj", "up_proj"] if fused == "gate_up_proj" else [fused]
        for expert, matrix in enumerate(values[name]):
            apart |= {f"{owner}.{expert}.{member}.weight": rows for member, rows in zip(members, matrix.chunk(len(members)))}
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


def mlx_values(arrays, module, group, bits):
    factors = (arrays[f"{module}.{piece}"].astype(mx.float32) for piece in ("scales", "biases"))
    return from_mlx(mx.dequantize(arrays[f"{module}.weight"], *factors, group_size=group, bits=bits))


def record_mlx(name, source, overrides, published={}):
    """mlx-lm converts the whole model. `overrides` has a pattern for each (group, bits), or for False."""

    def predicate(path, _module):
        own = next((own for pattern, own in overrides.items() if re.search(pattern, path)), True)
        return own if isinstance(own, bool) else dict(group_size=own[0], bits=own[1])

    # mlx-lm expects the fields and names of the published checkpoints.
    write_json(source.folder / "config.json", source.config | published)
    save_file({key.removeprefix("transformer."): tensor for key, tensor in source.tensors.items()}, source.folder / "model.safetensors")
    model, config = mlx_lm.utils.quantize_model(*mlx_lm.utils.load_model(source.folder), 32, 4, quant_predicate=predicate)
    arrays, settings, values = dict(tree_flatten(model.parameters())), config["quantization"], {}
    for module in [key.removesuffix(".scales") for key in arrays if key.endswith(".scales")]:
        own = settings.get(module, settings)
        matrix = mlx_values(arrays, module, own["group_size"], own["bits"])
        if "switch_mlp" in module:
            values |= {module.replace("switch_mlp", f"experts.{expert}") + ".weight": each for expert, each in enumerate(matrix)}
        elif source.config["model_type"] == "gpt2":
            values[module.replace("model.", "transformer.") + ".weight"] = matrix.T if ".h." in module else matrix
        else:
            values[f"{module}.weight"] = matrix
    saved = {key: from_mlx(array) for key, array in arrays.items()}
    write(name, source, saved, values, dict(quantization=settings, quantization_config=settings))


def record_mlx_vision(name, source):
    """As mlx-vlm saves SmolVLM, with its tower quantised too."""
    saved, values = {}, {}
    for key, tensor in source.tensors.items():
        renamed = re.sub(r"^text_model\.|^(?=lm_head)", "language_model.", key.removeprefix("model."))
        module = renamed.removesuffix(".weight")
        if tensor.dim() == 2:
            pieces = mx.quantize(mx.array(tensor.float().numpy()).astype(mx.bfloat16), 32, 4)
            arrays = {f"{module}.{piece}": array for piece, array in zip(("weight", "scales", "biases"), pieces)}
            saved |= {piece: from_mlx(array) for piece, array in arrays.items()}
            values[key] = mlx_values(arrays, module, 32, 4)
        elif tensor.dim() == 4:
            saved[renamed], values[key] = tensor.permute(0, 2, 3, 1), tensor
        else:
            saved[renamed] = tensor
    write(name, source, saved, values, dict(quantization=dict(group_size=32, bits=4)))


def decoder(model_type, shape=SHAPE, **arguments):
    return Source("models/qwen3", model_type, **(shape | arguments))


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
    "mlx-smolvlm": lambda name: record_mlx_vision(name, Source("vision/idefics3")),
}

for name in sys.argv[1:] or RECIPES:
    torch.manual_seed(7)
    RECIPES[name](name)
