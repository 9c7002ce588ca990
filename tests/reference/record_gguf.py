"""Makes the GGUF test files with llama.cpp's own tools, and records what Python's gguf and transformers read from them.

    pip install torch transformers accelerate gguf sentencepiece pillow
    python tests/reference/record_gguf.py LLAMA_CPP_SOURCE [NAME ...]

llama-quantize and llama-gguf-split must be on the PATH.
"""

import json
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(sys.argv[1])
WANTED = sys.argv[2:]
sys.path[:0] = [str(SOURCE), str(SOURCE / "gguf-py")]

import gguf
import numpy as np
import torch
import transformers as hf
from conversion import base, gemma, phi
from safetensors.torch import load_file, save_file
from tiny_parts import FIXTURES, empty_folder

Type = gguf.GGMLQuantizationType

# The converter knows published tokenizers by their hashes, and these are small ones of the same kinds.
base.TextModel.get_vocab_base_pre = lambda self, tokenizer: "gpt-2"
phi.Phi3MiniModel.set_vocab = base.TextModel._set_vocab_llama_hf


def gemma_vocabulary(self):
    self._set_vocab_llama_hf()
    self.gguf_writer.add_add_space_prefix(False)
    # As Gemma's tokenizer.model has them.
    types = self.gguf_writer.kv_data[0][gguf.Keys.Tokenizer.TOKEN_TYPE].value
    for token in json.loads((self.dir_model / "tokenizer.json").read_text())["added_tokens"]:
        types[token["id"]] = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED


gemma.Gemma3Model.set_vocab = gemma_vocabulary
# These have no `[gMASK]` for it to look up.
base.TextModel._set_vocab_glm = base.TextModel._set_vocab_gpt2


def run_script(script, *arguments):
    sys.argv = [str(word) for word in (script, *arguments)]
    runpy.run_path(sys.argv[0], run_name="__main__")


def convert(folder, path, kind, *flags):
    run_script(SOURCE / "convert_hf_to_gguf.py", folder, "--outfile", path, "--outtype", kind, *flags)


def run(*words):
    subprocess.run([str(word) for word in words], check=True, capture_output=True)


def copy_of(folder, scratch, **config):
    copy = Path(shutil.copytree(folder, scratch / "source"))
    (copy / "config.json").write_text(json.dumps(json.loads((copy / "config.json").read_text()) | config))
    return copy


def record_blocks():
    """Random bytes, which reach every level and scale. Blocks whose float16 factors are not finite are drawn again."""
    random = np.random.default_rng(7)
    writer = gguf.GGUFWriter(FIXTURES / "gguf" / "blocks.gguf", "none")
    for name in "F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4".split():
        values, size = gguf.GGML_QUANT_SIZES[Type[name]]
        blocks = random.integers(0, 256, (4096 // values, size), dtype=np.uint8)
        with np.errstate(all="ignore"):
            finite = np.isfinite(gguf.dequantize(blocks, Type[name])).all(axis=1)
        rows = blocks[finite][: 1536 // values].reshape(3, -1)
        writer.add_tensor(name, rows, raw_dtype=Type[name])
        writer.add_tensor(f"{name}.values", gguf.dequantize(rows, Type[name]))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def draw_weights(folder):
    """Anew, since a config may have changed their shapes."""
    config = hf.AutoConfig.from_pretrained(folder)
    torch.manual_seed(7)
    model = hf.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for name, parameter in model.named_parameters():
        if parameter.dim() > 1:
            parameter.normal_(0, 0.96 / config.hidden_size**0.5)
        elif name.endswith("bias"):
            parameter.normal_(0, 0.2)
        else:
            parameter.uniform_(0.6, 1.4).sub_(config.model_type.startswith("gemma") * 1)
    for file in folder.glob("model*"):
        file.unlink()
    model.save_pretrained(folder)


# Beside Q4_K_M's own Q4_K and Q6_K.
MIXTURE = [f"--tensor-type=blk.{layer}.{tensor}" for layer, tensor in [
    (0, "attn_k=q5_k"), (0, "ffn_gate=q2_k"), (1, "attn_q=q3_k"), (1, "ffn_up=iq4_xs"), (2, "attn_output=mxfp4"), (2, "attn_k=f16"),
]]

# The tiny model, the file's type, and config fields in place of those that GGUF cannot hold.
DECODERS = {
    # K-types need rows of 256.
    "llama": ("llama", "Q4_K_M", dict(hidden_size=256, intermediate_size=256, head_dim=64, num_key_value_heads=1)),
    "mistral": ("mistral", "Q4_0", dict(model_type="llama")),
    "qwen2": ("yarn", "Q5_0", dict(use_sliding_window=False, layer_types=["full_attention"] * 4)),
    "qwen3": ("qwen3", "Q5_1", {}),
    "gpt2": ("gpt2", "Q8_0", dict(n_ctx=256, n_inner=256)),
    "phi3": ("phi3", "IQ4_NL", {}),
    "gemma3": ("gemma3_text", "Q4_1", dict(query_pre_attn_scalar=32, vocab_size=505)),
    # With every expert picked, rounding cannot break a near tie differently.
    "qwen3_moe": ("qwen3_moe", "Q4_0", dict(num_experts_per_tok=8, mlp_only_layers=[])),
    "qwen3_moe_offsets": ("qwen3_moe", "Q4_1", dict(mlp_only_layers=[])),
}


def state_gemma_pattern(layer_types):
    """The converter leaves the published pattern unsaid."""
    original = gemma.Gemma3Model.set_gguf_parameters

    def with_pattern(self):
        original(self)
        self.gguf_writer.add_sliding_window_pattern(layer_types(self.hparams))

    gemma.Gemma3Model.set_gguf_parameters = with_pattern


state_gemma_pattern(lambda c: c.get("sliding_window_pattern") or [kind == "sliding_attention" for kind in c["layer_types"]])


def record_decoder(name, scratch):
    tiny, kind, config = DECODERS[name]
    source = copy_of(FIXTURES / "models" / tiny, scratch, **config)
    draw_weights(source)
    folder = empty_folder(FIXTURES / "models" / f"gguf_{name}")
    whole = scratch / f"tiny-{kind}.gguf"
    convert(source, scratch / "floats.gguf", "f32", "--model-name", "tiny")
    mixture = [word for flag in MIXTURE for word in flag.split("=", 1)] if name == "llama" else []
    run("llama-quantize", *mixture, scratch / "floats.gguf", whole, kind)
    if name == "llama":
        run("llama-gguf-split", "--split-max-tensors", 24, whole, folder / whole.stem)
    else:
        shutil.copy(whole, folder)

    # transformers reads the file's weights itself. Its config is the one that the file was made from.
    model = hf.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32, attn_implementation="eager").eval()
    read = hf.AutoModelForCausalLM.from_pretrained(scratch, gguf_file=whole.name, config=model.config, dtype=torch.float32)
    for key, value in read.state_dict().items():
        original = model.state_dict()[key]
        assert (value - original).norm() < 0.4 * original.norm(), key
    model.load_state_dict(read.state_dict())
    original = json.loads((source / "reference.json").read_text())
    prompt = original["prompt"]
    model(torch.tensor([prompt])).logits[0].numpy().astype("<f4").tofile(folder / "logits.f32")
    reference = dict(transformers=hf.__version__, prompt=prompt, chats=original["chats"])
    (folder / "reference.json").write_text(json.dumps(reference, ensure_ascii=False) + "\n")


# By tiny model, config fields: those that published configs have, or in place of those that GGUF cannot hold.
NEWER = {
    "qwen3_5": {},
    "qwen3_5_moe": dict(full_attention_interval=2),
    "gpt_oss": {},
    "gemma4": {},
    "gemma4_moe": {},
    "gemma4_e": {},
    "glm4_moe": {},
    "minimax_m2": dict(scoring_func="sigmoid"),
    "deepseek_v3": dict(scoring_func="sigmoid"),
    "glm4_moe_lite": dict(rope_interleave=True, first_k_dense_replace=1),
    "mixtral": {},
    "granite": {},
    "smollm3": {},
}
NEWER_FLAGS = {"qwen3_5_moe": ["--no-mtp", "--fuse-gate-up-exps"]}


def rounded(values, kind):
    return torch.from_numpy(gguf.dequantize(gguf.quantize(values.float().contiguous().numpy(), kind), kind))


def round_weights(folder, expert_type):
    """To the numbers that the file's blocks will hold, so that transformers needs no reader for the file."""
    config = json.loads((folder / "config.json").read_text())
    tensors = load_file(folder / "model.safetensors")
    for name, values in tensors.items():
        if name.endswith("kv_b_proj.weight"):
            # The blocks of its keys run down the columns.
            heads = values.unflatten(0, (config["num_attention_heads"], -1))
            keys, rest = heads.split([config["qk_nope_head_dim"], config["v_head_dim"]], 1)
            tensors[name] = torch.cat([rounded(keys.mT, Type.Q8_0).mT, rounded(rest, Type.Q8_0)], 1).flatten(0, 1)
        elif values.is_floating_point() and values.dim() > 1 and values.shape[-1] % 32 == 0:
            tensors[name] = rounded(values, expert_type if "experts." in name else Type.Q8_0)
    save_file(tensors, folder / "model.safetensors", dict(format="pt"))


def drop_padding(folder, tokens):
    """Gemma's converter cuts one table of embeddings to about the tokenizer's size. Published ones have no padding."""
    tensors = load_file(folder / "model.safetensors")
    tensors = {name: values[:tokens].clone() if "embed_tokens" in name else values for name, values in tensors.items()}
    save_file(tensors, folder / "model.safetensors", dict(format="pt"))
    config = json.loads((folder / "config.json").read_text())
    config.get("text_config", config).update(vocab_size=tokens, vocab_size_per_layer_input=tokens)
    (folder / "config.json").write_text(json.dumps(config))


def add_unused_tensors(name, folder):
    """Published checkpoints have these, and transformers does not save them."""
    tensors = load_file(folder / "model.safetensors")
    copy = lambda old, new: {key.replace(old, new): value.clone() for key, value in tensors.items() if old in key}
    if name == "qwen3_5":
        tensors |= copy("model.language_model.layers.3.", "mtp.layers.0.") | {"mtp.fc.weight": torch.ones(64, 128)}
        tensors |= {f"mtp.{norm}.weight": torch.ones(64) for norm in ["norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"]}
    if name == "gemma4_e":
        for module in ["k_proj", "v_proj", "k_norm"]:
            tensors |= copy(f"layers.0.self_attn.{module}", f"layers.2.self_attn.{module}")
    save_file(tensors, folder / "model.safetensors", dict(format="pt"))


def record_newer(name, scratch):
    source = copy_of(FIXTURES / "models" / name, scratch, **NEWER[name])
    expert_type = Type.Q4_1 if name == "gemma4_moe" else Type.Q8_0
    round_weights(source, expert_type)
    if name.startswith("gemma"):
        drop_padding(source, 505)
    folder = empty_folder(FIXTURES / "models" / f"gguf_{name}")
    prompt = json.loads((source / "reference.json").read_text())["prompt"]
    model = hf.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32, attn_implementation="eager").float().eval()
    model(torch.tensor([prompt])).logits[0].numpy().astype("<f4").tofile(folder / "logits.f32")
    (folder / "reference.json").write_text(json.dumps(dict(transformers=hf.__version__, prompt=prompt)) + "\n")

    add_unused_tensors(name, source)
    gemma.Gemma4Model.tensor_force_quant = lambda self, _, role, *rest: role.endswith("_exps.weight") and expert_type
    convert(source, folder / "tiny-Q8_0.gguf", "q8_0", "--model-name", "tiny", *NEWER_FLAGS.get(name, []))


def convert_llava_tower(source, folder, scratch):
    """LLaVA 1.5's towers come from the earlier scripts, which take a CLIP and a file of the projector's tensors."""
    model = hf.LlavaForConditionalGeneration.from_pretrained(source, dtype=torch.float32)
    vision = model.config.vision_config.to_dict()
    clip = empty_folder(scratch / "clip")
    tower = {"vision_model." + key.removeprefix("vision_model."): value for key, value in model.model.vision_tower.state_dict().items()}
    hf.CLIPVisionModel.from_pretrained = classmethod(lambda cls, path: model.model.vision_tower)
    model.model.vision_tower.state_dict = lambda: {key: value for key, value in tower.items() if ".layers.3." not in key and "post_layernorm" not in key}
    model.model.vision_tower.vision_model = type("Layers", (), dict(encoder=type("Encoder", (), dict(layers=[None]))))
    (clip / "config.json").write_text(json.dumps(vision))
    projector = {f"multi_modal_projector.{key}": value for key, value in model.model.multi_modal_projector.state_dict().items()}
    torch.save(projector, scratch / "llava.projector")
    run_script(
        SOURCE / "tools/mtmd/legacy-models/convert_image_encoder_to_gguf.py", "-m", clip, "--clip-model-is-vision",
        "--llava-projector", scratch / "llava.projector", "--output-dir", folder,
    )
    model.lm_head.weight.data = model.lm_head.weight.data[:500]
    text = hf.LlamaForCausalLM(model.config.text_config)
    text.model, text.lm_head = model.model.language_model, model.lm_head
    # As in the published files, the vocabulary ends before the picture's token.
    text.resize_token_embeddings(500)
    text.save_pretrained(source)
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    tokenizer["added_tokens"] = [token for token in tokenizer["added_tokens"] if token["id"] < 500]
    (source / "tokenizer.json").write_text(json.dumps(tokenizer))
    (source / "tokenizer_config.json").write_text(json.dumps(dict(bos_token="<s>", eos_token="</s>", unk_token="<unk>")))


def record_seeing(name, scratch):
    """In the checkpoints' own types, so that the references of record_vision.py hold."""
    source = copy_of(FIXTURES / "vision" / name, scratch)
    folder = empty_folder(FIXTURES / "gguf" / name)
    kind = "f16" if name == "llava" else "bf16"
    if name == "qwen3_5":
        # The published configs have this field, and the converter reads no other.
        config = json.loads((source / "config.json").read_text())
        config["text_config"]["full_attention_interval"] = 2
        (source / "config.json").write_text(json.dumps(config))
    if name == "llava":
        convert_llava_tower(source, folder, scratch)
    else:
        convert(source, folder / "mmproj-tiny-BF16.gguf", kind, "--mmproj", "--model-name", "tiny")
    convert(source, folder / f"tiny-{kind.upper()}.gguf", kind, "--model-name", "tiny", *(["--no-mtp"] if name == "qwen3_5" else []))


def record_encoder(name, scratch):
    source = copy_of(FIXTURES / "encoders" / name, scratch)
    if name == "bert_embed":
        modules = json.loads((source / "modules.json").read_text())
        (source / "modules.json").write_text(json.dumps(modules[:2]))
    convert(source, FIXTURES / "gguf" / f"{name}.gguf", "f16", "--model-name", "tiny")


JOBS = {
    "blocks": lambda name, scratch: record_blocks(),
    **dict.fromkeys(DECODERS, record_decoder),
    **dict.fromkeys(NEWER, record_newer),
    **{f"seeing_{name}": lambda _, scratch, name=name: record_seeing(name, scratch) for name in ["idefics3", "gemma3", "llava", "qwen3_5"]},
    **dict.fromkeys(["bert_embed", "qwen3_embed"], record_encoder),
}
(FIXTURES / "gguf").mkdir(exist_ok=True)
for name in WANTED or JOBS:
    with tempfile.TemporaryDirectory() as scratch:
        JOBS[name](name, Path(scratch))
