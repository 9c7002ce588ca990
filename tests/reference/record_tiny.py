"""Builds the tiny test models and records what transformers computes for them.

    pip install torch transformers accelerate
    python tests/reference/record_tiny.py [NAME ...]
"""

import copy
import json
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable

import jinja2
import torch
import tiny_families
import transformers as hf
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

FIXTURES = Path(__file__).parent.parent / "fixtures"
TEXT = (FIXTURES / "opticks.txt").read_text()
VOCABULARY = 520  # Above every tokenizer's size, so each model has padding ids.
PROMPT_TOKENS = 45  # More than two pages.

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
THINKING = CHATML.replace(
    "assistant\n",
    "assistant\n{% if enable_thinking is defined and enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}",
)
INSTRUCT = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role == 'assistant' %} {{ m.content | trim }}{{ eos_token }}"
    "{% elif m.role in ['user', 'system'] %}[INST] {{ m.content | trim }} [/INST]"
    "{% else %}{{ raise_exception('Unknown role ' + m.role) }}{% endif %}{% endfor %}"
)
ALTERNATING = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('Roles must alternate') }}{% endif %}"
    "{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]{% else %}{{ m.content + eos_token }}{% endif %}{% endfor %}"
)
TURNS = (
    "{{ bos_token }}{% set lead = messages[0].content + '\n\n' if messages[0].role == 'system' else '' %}"
    "{% for m in (messages[1:] if lead else messages) %}"
    "{{ '<start_of_turn>' + ('model' if m.role == 'assistant' else m.role) + '\n' + (lead if loop.first else '') }}"
    "{{ m.content | trim if m.content is string }}<end_of_turn>\n{% endfor %}"
    "{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)
CHATS = [
    [{"role": "user", "content": "Hi"}],
    [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": " What is Light?\n"},
        {"role": "assistant", "content": "Rays."},
        {"role": "user", "content": "Größe 🦊 <b>"},
    ],
]


def byte_level(template):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.train_from_iterator([TEXT], trainers.BpeTrainer(vocab_size=500, initial_alphabet=pre_tokenizers.ByteLevel.alphabet()))
    core.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    core.add_tokens(["<think>", "</think>"])
    eos = "<|im_end|>" if template else "<|endoftext|>"
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=eos, chat_template=template)


def sentence_piece_core(size):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    reserved = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    core.train_from_iterator([TEXT], trainers.BpeTrainer(vocab_size=size, special_tokens=reserved))
    data = json.loads(core.to_str())
    data["added_tokens"] = data["added_tokens"][:3]
    data["model"]["byte_fallback"] = True
    core = Tokenizer.from_str(json.dumps(data))
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return core


def sentence_piece(template):
    core = sentence_piece_core(505)
    core.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template)


def gemma_piece():
    """No space goes before a text, and runs of spaces and line ends are added tokens."""
    core = sentence_piece_core(500)
    core.pre_tokenizer = None
    core.normalizer = normalizers.Replace(" ", "▁")
    core.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    core.add_special_tokens(["<start_of_turn>", "<end_of_turn>"])
    core.add_tokens([AddedToken(piece, normalized=False) for piece in ["▁▁", "▁▁▁▁", "\n\n\n"]])
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=TURNS)


def overflow_float16(model, _prompt):
    """As in the real Gemma 3, the residual and the branches before their norms pass 65504. One branch is so small
    that its norm's epsilon counts."""
    gains = {"v_proj": 300, "o_proj": 1000, "gate_proj": 30, "up_proj": 2000, "down_proj": 10}
    text = model.model.language_model
    for name, parameter in text.layers.named_parameters():
        module = name.split(".")[-2]
        if module.startswith("post_"):
            parameter.add_(1).mul_(1e5)
        elif name.startswith("3.mlp."):
            parameter.mul_(0.1)
        else:
            parameter.mul_(gains.get(module, 1))


def avoid_routing_ties(model, prompt):
    """Draws each router again until no token of the prompt is near a tie, which float16 could break the other way."""

    def redraw(router, inputs):
        while True:
            router.weight.copy_(torch.normal(0, 0.24, router.weight.shape).bfloat16())
            best = (inputs[0] @ router.weight.T).topk(router.top_k + 1).values
            if (best[..., -2] - best[..., -1]).min() > 0.1:
                return

    for name, module in model.named_modules():
        if name.endswith("mlp.gate"):
            module.register_forward_pre_hook(redraw)
    model.bfloat16().float()(torch.tensor([prompt]))


@dataclass
class Recipe:
    config_class: type
    arguments: dict
    make_tokenizer: Callable
    dtype: torch.dtype = torch.bfloat16
    saving: dict = field(default_factory=dict)
    adjust: Callable = lambda model, prompt: None
    # Fields that replace those that transformers saves, to match the published checkpoints.
    published: dict = field(default_factory=dict)
    # Rewrites the saved folder.
    repack: Callable = lambda folder: None
    model_class: type = hf.AutoModelForCausalLM


SHAPE = dict(
    hidden_size=64, intermediate_size=96, num_hidden_layers=4, num_attention_heads=4, num_key_value_heads=2,
    max_position_embeddings=512,
)
LLAMA3_ROPE = dict(
    rope_type="llama3", rope_theta=5000.0, factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0,
    original_max_position_embeddings=64,
)
YARN = dict(rope_type="yarn", rope_theta=1000.0, factor=4.0, original_max_position_embeddings=128)
LONGROPE = dict(
    rope_type="longrope", rope_theta=10000.0, partial_rotary_factor=0.5,
    short_factor=[1 + pair / 8 for pair in range(8)], long_factor=[1.5 + pair for pair in range(8)],
)
GEMMA = dict(SHAPE, head_dim=32, query_pre_attn_scalar=48, sliding_window=7)
GEMMA_ROPE = dict(
    full_attention=dict(rope_type="linear", factor=8.0, rope_theta=50000.0),
    sliding_attention=dict(rope_type="default", rope_theta=500.0),
)
GEMMA_LAYERS = ["sliding_attention", "sliding_attention", "full_attention", "sliding_attention"]
GEMMA_TEXT = dict(GEMMA, vocab_size=VOCABULARY, sliding_window_pattern=2, rope_scaling=dict(rope_type="linear", factor=8.0))
VISION = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, image_size=16, patch_size=8)
MOE = dict(SHAPE, moe_intermediate_size=64, num_experts=8, num_experts_per_tok=4)
MODELS = {
    "llama": Recipe(
        hf.LlamaConfig, dict(SHAPE, rope_parameters=LLAMA3_ROPE), lambda: sentence_piece(INSTRUCT),
        saving=dict(max_shard_size="150KB"),
    ),
    "qwen2": Recipe(hf.Qwen2Config, dict(SHAPE, tie_word_embeddings=True), lambda: byte_level(CHATML), torch.float16),
    "qwen3": Recipe(hf.Qwen3Config, dict(SHAPE, head_dim=32), lambda: byte_level(THINKING)),
    "gpt2": Recipe(
        hf.GPT2Config, dict(n_embd=64, n_inner=96, n_layer=4, n_head=4, n_positions=256), lambda: byte_level(None),
        torch.float32,
    ),
    "mistral": Recipe(hf.MistralConfig, dict(SHAPE, sliding_window=12), lambda: sentence_piece(ALTERNATING)),
    "phi3": Recipe(
        hf.Phi3Config,
        dict(
            SHAPE, num_attention_heads=2, num_key_value_heads=1, sliding_window=20, rope_parameters=LONGROPE,
            original_max_position_embeddings=32,
        ),
        lambda: sentence_piece(INSTRUCT),
    ),
    "gemma3_text": Recipe(hf.Gemma3TextConfig, dict(GEMMA, layer_types=GEMMA_LAYERS, rope_parameters=GEMMA_ROPE), gemma_piece),
    "gemma3": Recipe(
        hf.Gemma3Config, dict(text_config=GEMMA_TEXT, vision_config=VISION, mm_tokens_per_image=4), gemma_piece,
        adjust=overflow_float16, published=dict(text_config=GEMMA_TEXT),
    ),
    "qwen3_moe": Recipe(
        hf.Qwen3MoeConfig, dict(MOE, norm_topk_prob=True, mlp_only_layers=[1]), lambda: byte_level(THINKING),
        adjust=avoid_routing_ties,
    ),
    "qwen3_moe_fused": Recipe(
        hf.Qwen3MoeConfig, dict(MOE, decoder_sparse_step=2, use_sliding_window=True, sliding_window=24),
        lambda: byte_level(None), saving=dict(save_original_format=False), adjust=avoid_routing_ties,
    ),
    "yarn": Recipe(
        hf.Qwen2Config,
        dict(SHAPE, tie_word_embeddings=True, rope_parameters=YARN, use_sliding_window=True, sliding_window=16, max_window_layers=2),
        lambda: byte_level(None),
    ),
}

for name, (config_class, arguments, rest) in tiny_families.recipes(VOCABULARY).items():
    MODELS[name] = Recipe(config_class, arguments, gemma_piece if name.startswith("gemma") else lambda: byte_level(THINKING), **rest)


def randomise(model):
    """Norm weights away from 1 and biases away from 0, so that dropping either changes the logits."""
    for name, parameter in model.named_parameters():
        if parameter.dim() > 1:
            parameter.normal_(0, 0.12)
        elif name.endswith("bias"):
            parameter.normal_(0, 0.2)
        else:
            parameter.uniform_(0.6, 1.4)
            if model.config.model_type.startswith("gemma3"):
                parameter.sub_(1)


def spell(tokenizer, ids):
    """The text of a continuation. Byte fallback is decoded here, as the library spoils the bytes beside an invalid one."""
    if tokenizer.convert_tokens_to_ids("<0x00>") is None:
        return tokenizer.decode(ids, skip_special_tokens=True)
    pieces = tokenizer.convert_ids_to_tokens([i for i in ids if not getattr(tokenizer.added_tokens_decoder.get(i), "special", False)])
    data = [bytes([int(p[3:5], 16)]) if p.startswith("<0x") else p.replace("▁", " ").encode() for p in pieces]
    return b"".join(data).decode(errors="replace")


def chat_ids(tokenizer, chat):
    """Where a template refuses a system message, Ringlet puts its text before the first user message's."""
    try:
        return tokenizer.apply_chat_template(chat, add_generation_prompt=True, enable_thinking=False)["input_ids"]
    except jinja2.TemplateError:
        system, user, *rest = chat
        return chat_ids(tokenizer, [dict(user, content=system["content"] + "\n\n" + user["content"]), *rest])


@torch.no_grad()
def record(name):
    recipe = MODELS[name]
    folder = FIXTURES / "models" / name
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(7)
    tokenizer = recipe.make_tokenizer()
    ids = dict(bos_token_id=tokenizer.bos_token_id, eos_token_id=tokenizer.eos_token_id, pad_token_id=None)
    model = recipe.model_class.from_config(recipe.config_class(vocab_size=VOCABULARY, **ids, **copy.deepcopy(recipe.arguments)))
    randomise(model)
    prompt = tokenizer(TEXT[:400])["input_ids"][:PROMPT_TOKENS]
    recipe.adjust(model, prompt)
    model.to(recipe.dtype).save_pretrained(folder, **recipe.saving)
    if recipe.published:
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | recipe.published, indent=2) + "\n")
    recipe.repack(folder)
    tokenizer.save_pretrained(folder)

    model = recipe.model_class.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").float().eval()
    output = model(torch.tensor([prompt]), labels=torch.tensor([prompt]))
    tokens = list(prompt)
    for _ in range(40):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1, : len(tokenizer)].argmax()))
    chats = [dict(messages=chat, ids=chat_ids(tokenizer, chat)) for chat in (CHATS if tokenizer.chat_template else [])]
    greedy = tokens[len(prompt) :]
    reference = dict(
        transformers=hf.__version__, prompt=prompt, loss=float(output.loss), greedy=greedy,
        greedyText=spell(tokenizer, greedy), chats=chats,
    )
    (folder / "reference.json").write_text(json.dumps(reference, ensure_ascii=False) + "\n")
    output.logits[0].numpy().astype("<f4").tofile(folder / "logits.f32")
    for file in folder.iterdir():
        file.chmod(0o644)


for name in sys.argv[1:] or MODELS:
    record(name)
