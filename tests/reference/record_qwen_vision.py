"""Builds a tiny Qwen3.5 that sees, and records what transformers computes for chats with pictures.

    pip install torch transformers pillow
    python tests/reference/record_qwen_vision.py
"""

import json
import shutil
from pathlib import Path

import tiny_families
import torch
import transformers as hf
from PIL import Image
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil, smart_resize

FIXTURES = Path(__file__).parent.parent / "fixtures"
FOLDER = FIXTURES / "vision" / "qwen3_5"
PAD = "<|image_pad|>"
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{% if 'image' in part or 'image_url' in part or part.type == 'image' %}"
    "<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOWER = dict(depth=2, hidden_size=32, intermediate_size=64, num_heads=2, patch_size=4, out_hidden_size=64, num_position_embeddings=25)
PIXELS = dict(patch_size=4, size=dict(shortest_edge=1024, longest_edge=5900), image_mean=[0.5] * 3, image_std=[0.5] * 3)
CHATS = [["landscape.png", "What is this?"], ["Compare ", "portrait.png", " with ", "landscape2.png", " briefly."]]
SHAPES = [(1, 1), (20, 30), (48, 80), (112, 144), (640, 480), (1920, 1080), (4032, 3024), (100, 9000), (1279, 1281)]
GREEDY_TOKENS = 12


def part_of(text):
    return dict(type="image_url", image_url=dict(url=text)) if text.endswith(".png") else dict(type="text", text=text)


def record_chat(model, tokenizer, processor, parts):
    messages = [dict(role="user", content=[part_of(part) for part in parts])]
    pictures = [Image.open(FIXTURES / "vision" / "pictures" / part) for part in parts if part.endswith(".png")]
    seen = processor(images=pictures, return_tensors="pt")
    first, *rest = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False).split(PAD)
    text = first + "".join(PAD * (int(grid.prod()) // 4) + after for grid, after in zip(seen["image_grid_thw"], rest))
    ids = tokenizer(text)["input_ids"]
    tokens, logprobs = list(ids), []
    for _ in range(GREEDY_TOKENS):
        given = torch.tensor([tokens])
        logits = model(input_ids=given, mm_token_type_ids=(given == model.config.image_token_id).int(), **seen).logits[0, -1]
        tokens.append(int(logits[: len(tokenizer)].argmax()))
        logprobs.append(round(float(logits.log_softmax(-1)[tokens[-1]]), 6))
    greedy = tokens[len(ids) :]
    return dict(messages=messages, ids=ids, greedy=greedy, logprobs=logprobs, greedyText=tokenizer.decode(greedy, skip_special_tokens=True))


@torch.no_grad()
def record():
    shutil.rmtree(FOLDER, ignore_errors=True)
    torch.manual_seed(7)
    tokenizer = hf.PreTrainedTokenizerFast.from_pretrained(FIXTURES / "models" / "qwen3_5", chat_template=TEMPLATE)
    markers = ["<|vision_start|>", PAD, "<|vision_end|>"]
    tokenizer.add_special_tokens(dict(additional_special_tokens=markers))
    start, pad, end = tokenizer.convert_tokens_to_ids(markers)
    text = dict(tiny_families.HYBRID, vocab_size=520, full_attention_interval=2)
    config = hf.Qwen3_5Config(text_config=text, vision_config=TOWER, vision_start_token_id=start, image_token_id=pad, vision_end_token_id=end)
    model = hf.AutoModelForImageTextToText.from_config(config)
    for name, parameter in model.named_parameters():
        if parameter.dim() > 1:
            parameter.normal_(0, 0.12)
        else:
            parameter.uniform_(*((-0.3, 0.3) if name.endswith("bias") else (0.6, 1.4)))
    tiny_families.centre_qwen35(model.model.language_model, [0])
    model.bfloat16().save_pretrained(FOLDER)
    tokenizer.save_pretrained(FOLDER)
    processor = Qwen2VLImageProcessorPil(**PIXELS)
    processor.save_pretrained(FOLDER)

    model = hf.AutoModelForImageTextToText.from_pretrained(FOLDER, dtype=torch.float32, attn_implementation="eager").eval()
    chats = [record_chat(model, tokenizer, processor, parts) for parts in CHATS]
    sizes = [[width, height, *smart_resize(height, width, 32, 65536, 1280 * 1280)[::-1]] for width, height in SHAPES]
    (FOLDER / "reference.json").write_text(json.dumps(dict(transformers=hf.__version__, chats=chats, sizes=sizes), ensure_ascii=False) + "\n")
    for file in FOLDER.iterdir():
        file.chmod(0o644)


record()
