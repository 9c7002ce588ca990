"""Records the parameters and tensors of published models that are too large to download, from their configs alone.

    python tests/reference/record_published.py

tests/fixtures/published/configs.json has each config, where it was copied from, and roughly how many billions of
parameters its makers give for the text model. transformers builds the model on the meta device and names its tensors as
it would save them. What it does not build, the layers for further tokens and the quantised forms, is added here.

`files` has the totals of the real files' headers, where those could be downloaded or someone has posted them on GitHub.
The tensors must add up to exactly those. `preprocessor` is preprocessor_config.json, as public repositories quote it,
for the models whose pictures are served.
"""

import itertools
import json
import math
import re
from collections import defaultdict
from pathlib import Path

import torch
import transformers as hf
from transformers.core_model_loading import revert_weight_conversion

FOLDER = Path(__file__).parent.parent / "fixtures" / "published"
BYTES = dict(F32=4, I32=4, BF16=2, F8_E4M3=1, U8=1)
TOWER = re.compile(r"visual|vision|audio|projector")
QUANTISED = re.compile(r"layers\.\d+\.(self_attn|linear_attn|mlp|block_sparse_moe)\..*(?<!in_proj_[ab])(?<!gate)\.weight$")


def build(stated):
    stated = json.loads(json.dumps(stated).replace('"kimi_k2"', '"deepseek_v3"'))
    for part in (stated, stated.get("text_config", {})):
        part.pop("quantization_config", None)
    config = hf.CONFIG_MAPPING[stated["model_type"]].from_dict(stated)
    maker = hf.AutoModelForImageTextToText if "text_config" in stated else hf.AutoModelForCausalLM
    with torch.device("meta"):
        return maker.from_config(config)


def own_state(model):
    """With buffers that are saved, such as a router's bias, and without a head that is tied."""
    tied = model.config.tie_word_embeddings
    return {name: tensor for name, tensor in model.state_dict().items() if not (tied and name == "lm_head.weight")}


def layer_of(shapes, layer):
    pattern = re.compile(rf"model\.(?:language_model\.)?layers\.{layer}\.(.*)")
    return {found[1]: shape for name, shape in shapes.items() if (found := pattern.match(name))}


def with_single_experts(shapes):
    single = {}
    for name, shape in shapes.items():
        if not (found := re.match(r"(.*experts)\.(gate_up|down)_proj$", name)):
            single[name] = shape
            continue
        members = found[2].split("_")
        for expert, member in itertools.product(range(shape[0]), members):
            single[f"{found[1]}.{expert}.{member}_proj.weight"] = [shape[1] // len(members), shape[2]]
    return single


def predicting_layers(text, shapes):
    hidden, layers = text["hidden_size"], text["num_hidden_layers"]
    last, table = layer_of(shapes, layers - 1), [text["vocab_size"], hidden]
    if text.get("mtp_num_hidden_layers"):
        norms = {f"mtp.{name}.weight": [hidden] for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
        block = {f"mtp.layers.0.{name}": shape for name, shape in with_single_experts(last).items()}
        return norms | block | {"mtp.fc.weight": [hidden, 2 * hidden]}
    if text.get("num_nextn_predict_layers"):
        own = {"eh_proj": [hidden, 2 * hidden], "embed_tokens": table, "shared_head.head": table}
        own |= dict.fromkeys(("enorm", "hnorm", "shared_head.norm"), [hidden])
        block = last | {f"{name}.weight": shape for name, shape in own.items()}
        return {f"model.layers.{layers}.{name}": shape for name, shape in block.items()}
    return {}


def unused_kv(text, shapes):
    """Gemma 4's E sizes are published with K and V for the layers that borrow theirs."""
    layers = text["num_hidden_layers"]
    unused = {}
    for layer in range(layers - text.get("num_kv_shared_layers", 0), layers):
        for name, shape in layer_of(shapes, text["layer_types"].index(text["layer_types"][layer])).items():
            if re.match(r"self_attn\.[kv]_", name):
                unused[f"model.language_model.layers.{layer}.{name}"] = shape
    return unused


def pieces_of(name, shape, settings):
    """The tensors that stand for one in the files, each with its type and shape."""
    method = settings.get("quant_method")
    if method == "mxfp4" and name.endswith("_proj"):
        blocks = [shape[0], shape[2], shape[1] // 32]
        return {f"{name}_blocks": ("U8", [*blocks, 16]), f"{name}_scales": ("U8", blocks)}
    if len(shape) == 2 and QUANTISED.search(name) and not TOWER.search(name):
        rows, columns = shape
        if method == "fp8":
            return {name: ("F8_E4M3", shape), f"{name}_scale_inv": ("F32", [math.ceil(size / 128) for size in shape])}
        if settings.get("format") == "float-quantized":
            return {name: ("F8_E4M3", shape), f"{name}_scale": ("F32", [rows, 1])}
        if settings.get("format") == "pack-quantized" and ".experts." in name:
            packed = dict(packed=("I32", [rows, columns // 8]), scale=("BF16", [rows, columns // 32]), shape=("I32", [2]))
            return {f"{name}_{piece}": form for piece, form in packed.items()}
    return {name: ("F32" if name.endswith(("e_score_correction_bias", "A_log")) else "BF16", shape)}


def tensors_of(config, model):
    text = config.get("text_config", config)
    settings = config.get("quantization_config") or text.get("quantization_config") or {}
    state = own_state(model)
    # Qwen publishes its experts fused unless they are quantised, which transformers would not save them as.
    is_qwen = config["model_type"].startswith("qwen")
    saved = state if is_qwen else revert_weight_conversion(model, state)
    # In saving Kimi K2.5, it gives the text model's layers the name that only the tower's have in the published files.
    shapes = {name.replace("model.blocks.", "model.layers."): list(tensor.shape) for name, tensor in saved.items()}
    if is_qwen and settings:
        shapes = with_single_experts(shapes)
    shapes |= predicting_layers(text, shapes) | unused_kv(text, shapes)
    return {piece: form for name, shape in shapes.items() for piece, form in pieces_of(name, shape, settings).items()}


def check_totals(name, tensors, expected):
    sizes = [(BYTES[dtype], math.prod(shape)) for dtype, shape in tensors.values()]
    totals = dict(tensors=len(sizes), values=sum(values for _, values in sizes), bytes=sum(map(math.prod, sizes)))
    assert expected.items() <= totals.items(), f"{name} has {totals}, but its files have {expected}"


def ranges_of(numbers):
    runs = [[number for _, number in run] for _, run in itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])]
    return "{" + ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs) + "}"


def abridged(tensors, sees):
    """Lines such as `layers.{0-2,4}.experts.{0-7}.w1.weight BF16 64,32`. One tensor stands for each unused tower."""
    groups, towers = defaultdict(list), set()
    for name, (dtype, shape) in sorted(tensors.items()):
        if not sees and (tower := re.match(rf".*?({TOWER.pattern})\w*", name)):
            if tower[0] in towers:
                continue
            towers.add(tower[0])
        template = re.sub(r"\.\d+\.", ".{}.", name)
        groups[f"{template} {dtype} {','.join(map(str, shape))}"].append([int(number) for number in re.findall(r"\.(\d+)\.", name)])
    lines = []
    for line, places in groups.items():
        axes = [set(axis) for axis in zip(*places)]
        assert math.prod(map(len, axes)) == len(places), line
        lines.append(line.format(*map(ranges_of, axes)))
    return lines


def record(entry):
    model = build(entry["config"])
    tensors = tensors_of(entry["config"], model)
    check_totals(entry["name"], tensors, entry.get("files", {}))
    parameters = sum(tensor.numel() for name, tensor in own_state(model).items() if not TOWER.search(name))
    return dict(parameters=parameters, tensors=abridged(tensors, "preprocessor" in entry))


records = {entry["name"]: record(entry) for entry in json.loads((FOLDER / "configs.json").read_text())}
(FOLDER / "tensors.json").write_text(json.dumps(records, indent=0) + "\n")
