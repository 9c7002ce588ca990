"""Makes LoRA adapters for the tiny models with PEFT, and records their logits, gradients and optimiser steps.

    pip install torch transformers accelerate peft gguf
    python tests/reference/record_lora.py

llama-gguf-split must be on the PATH.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import peft
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tiny_parts import FIXTURES, empty_folder

IGNORED = -100
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
MLP = ["gate_proj", "up_proj", "down_proj"]
DELTA = ["in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]

# The tiny model, and PEFT's settings.
SERVED = {
    "llama": ("llama", dict(target_modules="all-linear")),
    "llama_patterns": ("llama", dict(
        target_modules=["q_proj", "v_proj", "up_proj"], use_rslora=True, layers_to_transform=[0, 1, 2],
        rank_pattern={"v_proj": 3, r"^model\.layers\.1\.mlp\.up_proj": 5}, alpha_pattern={"layers.2.self_attn.q_proj": 9},
    )),
    "gguf_llama": ("gguf_llama", dict(target_modules="all-linear")),
    "qwen3": ("qwen3", dict(target_modules="all-linear")),
    "phi3": ("phi3", dict(target_modules="all-linear")),
    "gpt2": ("gpt2", dict(target_modules="all-linear", fan_in_fan_out=True)),
    "gemma3": ("gemma3", dict(target_modules=rf".*language_model.*\.({'|'.join(ATTENTION + MLP)})")),
    "qwen3_moe": ("qwen3_moe", dict(target_modules=ATTENTION)),
    "qwen3_5": ("qwen3_5", dict(target_modules=rf"(?!.*visual).*\.({'|'.join(ATTENTION + MLP + DELTA)})")),
    "deepseek_v3": ("deepseek_v3", dict(target_modules=["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "o_proj"])),
}
TRAINED = ["llama", "mistral", "qwen2", "qwen3", "phi3", "gpt2", "gemma3_text", "granite", "smollm3"]
LEARNING_RATES = [1e-3, 2e-3, 5e-4]


def load(family):
    options = dict(dtype=torch.float32, attn_implementation="eager")
    folder = FIXTURES / "models" / family
    if family != "gguf_llama":
        sees = "vision_config" in json.loads((folder / "config.json").read_text())
        return (hf.AutoModelForImageTextToText if sees else hf.AutoModelForCausalLM).from_pretrained(folder, **options).eval()
    sizes = dict(hidden_size=256, intermediate_size=256, head_dim=64, num_key_value_heads=1)
    config = hf.AutoConfig.from_pretrained(FIXTURES / "models" / "llama", **sizes)
    model = hf.AutoModelForCausalLM.from_config(config, **options)
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["llama-gguf-split", "--merge", min(folder.glob("*.gguf")), Path(scratch) / "whole.gguf"], check=True)
        model.load_state_dict(hf.AutoModelForCausalLM.from_pretrained(scratch, gguf_file="whole.gguf", config=config, **options).state_dict())
    return model.eval()


def adapted(family, settings):
    """B starts as zeros, which would hide every fault."""
    model = peft.get_peft_model(load(family), peft.LoraConfig(r=2, lora_alpha=4, **settings)).eval()
    model.peft_config["default"].base_model_name_or_path = family
    torch.manual_seed(11)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "lora_" in name:
                spread = 0.12 * 8 / parameter.shape[1] ** 0.5 if "lora_A" in name else 0.08
                parameter.copy_(torch.normal(0, spread, parameter.shape).bfloat16())
    return model


def prompt_of(family):
    return json.loads((FIXTURES / "models" / family / "reference.json").read_text())["prompt"]


def write_json(path, value):
    path.write_text(json.dumps(value) + "\n")


@torch.no_grad()
def record_served(name):
    family, settings = SERVED[name]
    model, prompt = adapted(family, settings), prompt_of(family)
    folder = empty_folder(FIXTURES / "adapters" / name)
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()
    weights = folder / "adapter_model.safetensors"
    if name != "llama":
        save_file({key: value.bfloat16() for key, value in load_file(weights).items()}, weights)
    weights.chmod(0o644)
    logits = model(torch.tensor([prompt])).logits[0]
    logprobs = logits[:-1].log_softmax(-1).gather(1, torch.tensor(prompt[1:])[:, None])[:, 0]
    rounded = lambda values: [round(value, 6) for value in values.tolist()]
    write_json(folder / "reference.json", dict(peft=peft.__version__, base=family, logits=rounded(logits[-1]), logprobs=rounded(logprobs)))


def batch_of(prompt, step):
    """Several micro-batches: an example that is longer than one, and short ones of which only the ends are learned."""
    text = [token for turn in range(7) for token in prompt[turn + step :]]
    rows = [text[:257], text[3:40], text[50:170], text[9:50], text[100:220]]
    skipped = [0, 20, 100, 0, 7]
    return [dict(tokens=row[:-1], targets=[IGNORED] * skip + row[1 + skip :]) for row, skip in zip(rows, skipped)]


@torch.enable_grad()
def record_trained(family):
    model = adapted(family, dict(target_modules="all-linear", fan_in_fan_out=family == "gpt2"))
    parameters = {name.replace(".default", ""): value for name, value in model.named_parameters() if value.requires_grad}
    optimiser = torch.optim.AdamW(parameters.values())
    tensors = {f"start:{name}": value.detach().bfloat16() for name, value in parameters.items()}
    steps = []
    for step, rate in enumerate(LEARNING_RATES):
        examples = batch_of(prompt_of(family), step)
        logits = torch.cat([model(torch.tensor([example["tokens"]])).logits[0] for example in examples])
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor([t for example in examples for t in example["targets"]]))
        optimiser.zero_grad()
        loss.backward()
        if step == 0:
            tensors |= {f"gradient:{name}": value.grad.clone() for name, value in parameters.items()}
        norm = torch.nn.utils.clip_grad_norm_(parameters.values(), 1.0)
        optimiser.param_groups[0]["lr"] = rate
        optimiser.step()
        steps.append(dict(examples=examples, learning_rate=rate, loss=loss.item(), norm=norm.item()))
    tensors |= {f"end:{name}": value.detach() for name, value in parameters.items()}
    folder = empty_folder(FIXTURES / "training" / family)
    save_file(tensors, folder / "tensors.safetensors")
    (folder / "tensors.safetensors").chmod(0o644)
    write_json(folder / "reference.json", dict(peft=peft.__version__, rank=2, steps=steps))
    print(family, [(round(step["loss"], 3), round(step["norm"], 3)) for step in steps])


for name in SERVED:
    record_served(name)
for family in TRAINED:
    record_trained(family)
