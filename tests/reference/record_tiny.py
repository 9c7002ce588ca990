"""Builds the tiny test models and records what transformers computes for them.

    pip install torch transformers
    python tests/reference/record_tiny.py [NAME ...]
"""

import json
import shutil
import sys
from pathlib import Path

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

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


def sentence_piece(template):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    reserved = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    core.train_from_iterator([TEXT], trainers.BpeTrainer(vocab_size=505, special_tokens=reserved))
    data = json.loads(core.to_str())
    data["added_tokens"] = data["added_tokens"][:3]
    data["model"]["byte_fallback"] = True
    core = Tokenizer.from_str(json.dumps(data))
    core.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template)


SHAPE = dict(
    hidden_size=64, intermediate_size=96, num_hidden_layers=4, num_attention_heads=4, num_key_value_heads=2,
    max_position_embeddings=512,
)
LLAMA3_ROPE = dict(
    rope_type="llama3", rope_theta=5000.0, factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0,
    original_max_position_embeddings=64,
)
# name: config class, its arguments, stored type, largest file, tokenizer
MODELS = {
    "llama": (hf.LlamaConfig, dict(SHAPE, rope_parameters=LLAMA3_ROPE), torch.bfloat16, "150KB", lambda: sentence_piece(INSTRUCT)),
    "qwen2": (hf.Qwen2Config, dict(SHAPE, tie_word_embeddings=True), torch.float16, "2MB", lambda: byte_level(CHATML)),
    "qwen3": (hf.Qwen3Config, dict(SHAPE, head_dim=32), torch.bfloat16, "2MB", lambda: byte_level(THINKING)),
    "gpt2": (hf.GPT2Config, dict(n_embd=64, n_inner=96, n_layer=4, n_head=4, n_positions=256), torch.float32, "2MB", lambda: byte_level(None)),
}


def randomise(model):
    """Norm weights away from 1 and biases away from 0, so that dropping either changes the logits."""
    for name, parameter in model.named_parameters():
        if parameter.dim() > 1:
            parameter.normal_(0, 0.12)
        elif name.endswith("bias"):
            parameter.normal_(0, 0.2)
        else:
            parameter.uniform_(0.6, 1.4)


def spell(tokenizer, ids):
    """The text of a continuation. Byte fallback is decoded here, as the library spoils the bytes beside an invalid one."""
    if tokenizer.convert_tokens_to_ids("<0x00>") is None:
        return tokenizer.decode(ids, skip_special_tokens=True)
    pieces = tokenizer.convert_ids_to_tokens([i for i in ids if not getattr(tokenizer.added_tokens_decoder.get(i), "special", False)])
    data = [bytes([int(p[3:5], 16)]) if p.startswith("<0x") else p.replace("▁", " ").encode() for p in pieces]
    return b"".join(data).decode(errors="replace")


@torch.no_grad()
def record(name):
    config_class, arguments, dtype, file_size, make_tokenizer = MODELS[name]
    folder = FIXTURES / "models" / name
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(7)
    tokenizer = make_tokenizer()
    ids = dict(bos_token_id=tokenizer.bos_token_id, eos_token_id=tokenizer.eos_token_id, pad_token_id=None)
    model = hf.AutoModelForCausalLM.from_config(config_class(vocab_size=VOCABULARY, **ids, **arguments))
    randomise(model)
    model.to(dtype).save_pretrained(folder, max_shard_size=file_size)
    tokenizer.save_pretrained(folder)

    model = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()
    prompt = tokenizer(TEXT[:400])["input_ids"][:PROMPT_TOKENS]
    output = model(torch.tensor([prompt]), labels=torch.tensor([prompt]))
    tokens = list(prompt)
    for _ in range(40):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1, : len(tokenizer)].argmax()))
    chats = [
        dict(messages=chat, ids=tokenizer.apply_chat_template(chat, add_generation_prompt=True, enable_thinking=False)["input_ids"])
        for chat in (CHATS if tokenizer.chat_template else [])
    ]
    greedy = tokens[len(prompt) :]
    reference = dict(
        transformers=hf.__version__, prompt=prompt, loss=float(output.loss), greedy=greedy,
        greedyText=spell(tokenizer, greedy), chats=chats,
    )
    (folder / "reference.json").write_text(json.dumps(reference, ensure_ascii=False) + "\n")
    output.logits[0].numpy().astype("<f4").tofile(folder / "logits.f32")


for name in sys.argv[1:] or MODELS:
    record(name)
