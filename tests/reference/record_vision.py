"""Builds the tiny models that see pictures, and records what transformers computes for them.

    pip install torch torchvision transformers pillow sentencepiece protobuf
    python tests/reference/record_vision.py [NAME ...]

Each folder has reference.json, and pixels/FILE.rgb: the bytes of a picture after resizing, as [tiles, side, side, 3].
"""

import itertools
import json
import re
import string
import sys

import numpy as np
import torch
import transformers as hf
from PIL import Image, ImageDraw
from tiny_parts import (
    FIXTURES, TEXT, VOCABULARY, byte_level, empty_folder, load_exactly, randomise, rounded, unigram, write_json,
    write_vocab_and_merges, write_weights,
)
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

PICTURES = FIXTURES / "vision" / "pictures"
SIZES = {"landscape.png": (97, 61), "portrait.png": (50, 120), "landscape2.png": (97, 61)}
SIDE = 32
CONTEXT = 1024
PADDED_VOCABULARY = 512
GREEDY_TOKENS = 12
LEAST_MARGIN = 0.05

TOWER = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=4, num_attention_heads=2, image_size=SIDE, patch_size=4)
ENCODER = dict(hidden_size=64, intermediate_size=96, num_hidden_layers=3, num_attention_heads=4, vocab_size=VOCABULARY)
DECODER = dict(ENCODER, intermediate_size=64, num_key_value_heads=2, max_position_embeddings=CONTEXT, vocab_size=PADDED_VOCABULARY)
RESCALE = dict(do_resize=True, do_rescale=True, do_normalize=True, rescale_factor=1 / 255)
PLUS_MINUS_ONE = dict(RESCALE, image_mean=[0.5] * 3, image_std=[0.5] * 3)
CLIP_PIXELS = dict(
    do_resize=True, do_center_crop=True, do_normalize=True, resample=3, image_mean=[0.48145466, 0.4578275, 0.40821073],
    image_std=[0.26862954, 0.26130258, 0.27577711],
)

# Short equivalents of the published templates. SmolVLM's and LLaVA's lose any content that is not a list of parts.
SMOLVLM_TEMPLATE = (
    "<|im_start|>{% for m in messages %}{{ m.role | capitalize }}{{ ':' if m.content[0]['type'] == 'image' else ': ' }}"
    "{% for part in m.content %}{% if part['type'] == 'text' %}{{ part['text'] }}{% elif part['type'] == 'image' %}<image>{% endif %}"
    "{% endfor %}<end_of_utterance>\n{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)
LLAVA_TEMPLATE = (
    "{% for m in messages %}{{ m.role.upper() + ': ' if m.role != 'system' else '' }}"
    "{% for _ in m.content | selectattr('type', 'equalto', 'image') %}<image>\n{% endfor %}"
    "{% for part in m.content | selectattr('type', 'equalto', 'text') %}"
    "{% if m.role == 'assistant' %}{% generation %}{{ part.text + ' ' }}{% endgeneration %}{% else %}{{ part.text + ' ' }}{% endif %}"
    "{% endfor %}{% endfor %}{% if add_generation_prompt %}ASSISTANT:{% endif %}"
)
GEMMA_TEMPLATE = (FIXTURES / "templates/gemma3.jinja").read_text().replace(
    "{{ m.content | trim }}",
    "{% if m.content is string %}{{ m.content | trim }}{% else %}{% for part in m.content %}"
    "{% if part.type == 'image' %}<start_of_image>{% elif part.type == 'text' %}{{ part.text | trim }}{% endif %}{% endfor %}{% endif %}",
).replace("{{ messages[0].content +", "{{ (messages[0].content if messages[0].content is string else messages[0].content[0].text) +")

CAPTIONS = ["a prism", "This is a photo of a rainbow.", "This is a photo of the Sun's Light.", "Größe 🦊 of a  naïve Café, 42!", " ".join(TEXT.split()[3:26])]
LABELS = ["a prism", "a rainbow", "the Sun's Light"]


def user(*parts):
    def part(text):
        return dict(type="image_url", image_url=dict(url=text)) if text in SIZES else dict(type="text", text=text)

    return dict(role="user", content=[part(text) for text in parts])


CHATS = [
    [dict(role="user", content="What is a Ray of Light?")],
    [user("landscape.png", "What is in this picture?")],
    [user("landscape2.png", "What is in this picture?")],
    [user("Look at this: ", "portrait.png", " Is it a Prism?")],
    [user("landscape.png", "What is in this picture?"), dict(role="assistant", content="Rays of Light."), user("portrait.png", "And in this?")],
]


def draw_pictures():
    """Gradients, hard edges and noise, so that a wrong filter, crop or channel order shows."""
    PICTURES.mkdir(parents=True, exist_ok=True)
    for seed, (file, (width, height)) in enumerate(SIZES.items()):
        random = np.random.RandomState(seed)
        corners = Image.fromarray(random.randint(0, 256, (2, 2, 3), dtype=np.uint8))
        canvas = corners.resize((width, height), Image.Resampling.BILINEAR)
        pen = ImageDraw.Draw(canvas)
        for draw in [pen.rectangle, pen.ellipse, pen.line] * 4:
            x, y = random.randint(width - 8), random.randint(height - 8)
            draw([x, y, x + random.randint(6, 30), y + random.randint(6, 30)], fill=tuple(random.randint(0, 256, 3).tolist()))
        noisy = np.asarray(canvas) + random.randint(-12, 13, (height, width, 3))
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(PICTURES / file)


def load_processor(folder):
    processor = hf.AutoProcessor.from_pretrained(folder)
    processor.image_processor = hf.AutoImageProcessor.from_pretrained(folder, backend="pil")
    assert type(processor.image_processor).__name__.endswith("Pil")
    return processor


def write_pixels(folder, processor, file):
    """Returns the number of tiles."""
    resized = processor.image_processor(Image.open(PICTURES / file), do_rescale=False, do_normalize=False, return_tensors="pt")
    tiles = resized.pixel_values.reshape(-1, 3, SIDE, SIDE).permute(0, 2, 3, 1)
    assert (tiles == tiles.byte()).all()
    (folder / "pixels").mkdir(exist_ok=True)
    (folder / "pixels" / f"{file}.rgb").write_bytes(tiles.byte().numpy().tobytes())
    return len(tiles)


def save_tokenizer(folder, core, **config):
    core.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(folder / "tokenizer_config.json", config)


def clip_tokenizer(folder):
    def with_pipeline(model):
        core = Tokenizer(model)
        core.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Replace(Regex(r"\s+"), " "), normalizers.Lowercase()])
        words = Regex(r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+")
        split = pre_tokenizers.Split(words, "removed", invert=True)
        core.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(add_prefix_space=False)])
        core.decoder = decoders.ByteLevel()
        return core

    # Every byte appears twice, alone and ending a word, so this vocabulary has to be larger than the others.
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    alphabet = letters + [letter + "</w>" for letter in letters]
    core = with_pipeline(models.BPE())
    core.train_from_iterator([TEXT], trainers.BpeTrainer(vocab_size=638, special_tokens=alphabet, end_of_word_suffix="</w>"))
    trained = json.loads(core.to_str())["model"]
    start, end = ("<|startoftext|>", 638), ("<|endoftext|>", 639)
    core = with_pipeline(models.BPE(
        trained["vocab"] | dict([start, end]), [tuple(pair) for pair in trained["merges"]], unk_token=end[0],
        continuing_subword_prefix="", end_of_word_suffix="</w>",
    ))
    core.add_special_tokens([start[0], end[0]])
    core.post_processor = processors.RobertaProcessing(end, start, trim_offsets=False, add_prefix_space=False)
    write_vocab_and_merges(folder, core)
    save_tokenizer(
        folder, core, tokenizer_class="CLIPTokenizer", bos_token=start[0], eos_token=end[0], pad_token=end[0], unk_token=end[0],
        do_lower_case=True, add_prefix_space=False, model_max_length=77,
    )
    return core


def siglip_tokenizer(folder):
    """transformers reads only spiece.model for this family."""
    proto = unigram(TEXT.lower(), pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    proto.ClearField("trainer_spec")
    proto.normalizer_spec.ClearField("normalization_rule_tsv")
    (folder / "spiece.model").write_bytes(proto.SerializeToString())
    core = Tokenizer(models.Unigram([(piece.piece, piece.score) for piece in proto.pieces], unk_id=2))
    core.normalizer = normalizers.Sequence([
        normalizers.Lowercase(), normalizers.Replace(Regex(f"[{re.escape(string.punctuation)}]"), ""),
        normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip(),
        normalizers.Precompiled(proto.normalizer_spec.precompiled_charsmap), normalizers.Replace(Regex(" {2,}"), " "),
    ])
    core.pre_tokenizer = pre_tokenizers.Metaspace()
    core.decoder = decoders.Metaspace()
    core.post_processor = processors.TemplateProcessing("$A </s>", "$A </s> $B </s>", [("</s>", 1)])
    core.add_special_tokens([AddedToken(token, lstrip=True, rstrip=True, normalized=False) for token in ["</s>", "<unk>"]])
    save_tokenizer(
        folder, core, tokenizer_class="SiglipTokenizer", processor_class="SiglipProcessor", eos_token="</s>", pad_token="</s>",
        unk_token="<unk>", do_lower_case=True, model_input_names=["input_ids"], model_max_length=64,
    )
    return core


def record_contrastive(folder, core, extra=None, **padding):
    model = hf.AutoModel.from_config(hf.AutoConfig.from_pretrained(folder))
    randomise(model)
    # Far below the published scales, at which random features would give scores of only 0 and 1.
    model.logit_scale.fill_(2.25)
    if model.config.model_type == "siglip":
        model.logit_bias.fill_(-1.5)
        model.vision_model.head.probe.normal_(0, 3)
    write_weights(folder, dict(model.named_parameters()) | (extra or {}), torch.float16)

    model = load_exactly(hf.AutoModel, folder)
    processor = load_processor(folder)
    texts, pictures, runs = [], [], []
    for text in CAPTIONS:
        encoded = processor.tokenizer([text], return_tensors="pt", **padding)
        ids, unpadded = encoded.input_ids[0].tolist(), core.encode(text).ids
        assert ids == unpadded + [processor.tokenizer.pad_token_id] * (len(ids) - len(unpadded)), text
        texts.append(dict(text=text, ids=ids, values=rounded(model.get_text_features(**encoded).pooler_output)))
    classify = hf.pipeline("zero-shot-image-classification", model, tokenizer=processor.tokenizer, image_processor=processor.image_processor)
    for file in SIZES:
        write_pixels(folder, processor, file)
        picture = Image.open(PICTURES / file)
        features = model.get_image_features(**processor.image_processor(picture, return_tensors="pt")).pooler_output
        pictures.append(dict(file=file, values=rounded(features)))
        options = dict(candidate_labels=LABELS) | (dict(hypothesis_template="{}, as drawn") if file == "portrait.png" else {})
        result = [dict(entry, score=rounded(entry["score"])[0]) for entry in classify(picture, **options)]
        runs.append(dict(file=file, **options, result=result))
    scalars = {name: value.item() for name, value in model.named_parameters(recurse=False)}
    write_json(folder / "reference.json", dict(transformers=hf.__version__, texts=texts, pictures=pictures, **scalars, pipeline=runs), None)


def clip(folder):
    core = clip_tokenizer(folder)
    block = dict(hidden_act="quick_gelu", layer_norm_eps=1e-5)
    # OpenAI's configs have these token ids, which are not the tokenizer's.
    text = dict(ENCODER, **block, vocab_size=core.get_vocab_size(), max_position_embeddings=77, bos_token_id=0, pad_token_id=1, eos_token_id=2)
    write_json(folder / "config.json", dict(
        architectures=["CLIPModel"], model_type="clip", projection_dim=32, logit_scale_init_value=2.6592,
        text_config=dict(text, model_type="clip_text_model"), vision_config=dict(TOWER, **block, model_type="clip_vision_model", patch_size=8),
    ))
    write_json(folder / "preprocessor_config.json", dict(CLIP_PIXELS, feature_extractor_type="CLIPFeatureExtractor", size=SIDE, crop_size=SIDE))
    positions = {f"{tower}_model.embeddings.position_ids": torch.arange(count)[None] for tower, count in [("text", 77), ("vision", 17)]}
    record_contrastive(folder, core, positions)


def siglip(folder):
    core = siglip_tokenizer(folder)
    write_json(folder / "config.json", dict(
        architectures=["SiglipModel"], model_type="siglip", initializer_factor=1.0,
        text_config=dict(ENCODER, model_type="siglip_text_model", projection_size=TOWER["hidden_size"]),
        vision_config=dict(TOWER, model_type="siglip_vision_model", patch_size=8),
    ))
    write_json(folder / "preprocessor_config.json", dict(
        PLUS_MINUS_ONE, image_processor_type="SiglipImageProcessor", processor_class="SiglipProcessor", resample=3,
        size=dict(height=SIDE, width=SIDE),
    ))
    record_contrastive(folder, core, padding="max_length", max_length=64)


def byte_fallback(reserved):
    """A SentencePiece-style BPE, without a normaliser or pre-tokenizer."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.Metaspace()
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    core.train_from_iterator(TEXT.splitlines(), trainers.BpeTrainer(vocab_size=VOCABULARY, special_tokens=reserved + fallback))
    trained = json.loads(core.to_str())["model"]
    merges = [tuple(pair) for pair in trained["merges"]]
    return Tokenizer(models.BPE(trained["vocab"], merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))


def as_parts(message):
    """An OpenAI message as transformers' processors take it."""
    content = message["content"]
    parts = [dict(type="text", text=content)] if isinstance(content, str) else content
    return dict(message, content=[
        dict(type="image", image=Image.open(PICTURES / part["image_url"]["url"])) if part["type"] == "image_url" else part for part in parts
    ])


def prepare(processor, chat, **options):
    return processor.apply_chat_template([as_parts(message) for message in chat], add_generation_prompt=True, **options)


def encode(processor, chat):
    inputs = dict(prepare(processor, chat, tokenize=True, return_dict=True, return_tensors="pt"))
    del inputs["attention_mask"]
    return inputs


def greedy_steps(model, inputs):
    """Each step's logits. Every step starts afresh, so the reference does not depend on transformers' KV cache."""
    inputs = dict(inputs)
    for _ in range(GREEDY_TOKENS):
        logits = model(**inputs, use_cache=False, logits_to_keep=1).logits[0, -1]
        yield logits
        inputs["input_ids"] = torch.cat([inputs["input_ids"], logits.argmax().view(1, 1)], 1)
        for name in inputs:
            if name.endswith("token_type_ids"):
                inputs[name] = torch.nn.functional.pad(inputs[name], (0, 1))


def margin(logits):
    first, second = logits.topk(2).values
    return float(first - second)


def clear_replies(model, prompts, plain):
    """Whether every reply is plain text that float16 cannot change, and the two landscapes get different ones."""
    replies = []
    for inputs in prompts:
        replies.append([])
        for logits in greedy_steps(model, inputs):
            if margin(logits) <= LEAST_MARGIN or not plain[logits.argmax()]:
                return False
            replies[-1].append(int(logits.argmax()))
    return replies[1][:3] != replies[2][:3] and all(len(set(reply)) >= 5 for reply in replies)


def choose_weights(folder, core, prompts, dtype, adjust):
    model = hf.AutoModelForImageTextToText.from_config(hf.AutoConfig.from_pretrained(folder), dtype=torch.float32).eval()
    plain = torch.tensor([bool(re.fullmatch("[ -~]+", core.decode([token]))) for token in range(PADDED_VOCABULARY)])
    for seed in itertools.count():
        torch.manual_seed(seed)
        randomise(model)
        adjust(model)
        # Keeps end tokens, placeholders and parts of characters out of the replies.
        model.lm_head.weight[~plain] *= 0.4
        for parameter in model.parameters():
            parameter.copy_(parameter.to(dtype))
        if clear_replies(model, prompts, plain):
            return model


def picture_features(model, inputs):
    """What the text model is given in place of the placeholders."""
    seen = {}
    hook = model.get_decoder().register_forward_pre_hook(lambda _module, _args, named: seen.update(named), with_kwargs=True)
    model(**inputs)
    hook.remove()
    return seen["inputs_embeds"][inputs["input_ids"] == model.config.image_token_id]


def record_chats(folder, core, template, dtype, rename=str, adjust=lambda model: None):
    write_json(folder / "chat_template.json", dict(chat_template=template))
    processor = load_processor(folder)
    prompts = [encode(processor, chat) for chat in CHATS]
    model = choose_weights(folder, core, prompts, dtype, adjust)
    write_weights(folder, {rename(name): tensor for name, tensor in model.named_parameters()}, dtype)

    model = load_exactly(hf.AutoModelForImageTextToText, folder)
    pictures, chats = [], []
    for file in SIZES:
        features = picture_features(model, encode(processor, [user(file)]))
        pictures.append(dict(file=file, tiles=write_pixels(folder, processor, file), values=rounded(features)))
    for chat, inputs in zip(CHATS, prompts):
        ids, steps = inputs["input_ids"][0].tolist(), list(greedy_steps(model, inputs))
        greedy = [int(logits.argmax()) for logits in steps]
        chats.append(dict(
            messages=chat, text=prepare(processor, chat), ids=ids, logits=rounded(steps[0]), greedy=greedy,
            greedyText=core.decode(ids + greedy).removeprefix(core.decode(ids)), margin=rounded(min(map(margin, steps)))[0],
        ))
    write_json(folder / "reference.json", dict(transformers=hf.__version__, pictures=pictures, chats=chats), None)
    return model, prompts


def published_name(name):
    """The names from before transformers 5, which LLaVA's and Gemma 3's repositories keep."""
    name = re.sub(r"^model\.vision_tower\.(vision_model\.)?", "vision_tower.vision_model.", name)
    name = re.sub(r"^model\.language_model\.", "language_model.model.", name)
    return re.sub(r"^lm_head\.", "language_model.lm_head.", name).removeprefix("model.")


def idefics3(folder):
    digits = pre_tokenizers.Digits(individual_digits=True)
    splitter = pre_tokenizers.Sequence([digits, pre_tokenizers.ByteLevel(add_prefix_space=False)])
    core = byte_level(splitter, ["<|endoftext|>", "<|im_start|>", "<|im_end|>"], size=460)
    # SmolVLM has one token for two line ends, which the last row of tiles and the whole picture's marker make together.
    data = json.loads(core.to_str())
    if "ĊĊ" not in data["model"]["vocab"]:
        data["model"]["vocab"]["ĊĊ"] = 460
        data["model"]["merges"].append(["Ċ", "Ċ"])
    core = Tokenizer.from_str(json.dumps(data))
    write_vocab_and_merges(folder, core)
    markers = ["<fake_token_around_image>", "<image>", "<end_of_utterance>"]
    core.add_special_tokens(["<global-img>", *(f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)), *markers])
    processor = dict(processor_class="Idefics3Processor")
    save_tokenizer(
        folder, core, **processor, tokenizer_class="GPT2Tokenizer", add_prefix_space=False, additional_special_tokens=markers,
        bos_token="<|im_start|>", eos_token="<end_of_utterance>", pad_token="<|im_end|>", unk_token="<|endoftext|>", model_max_length=CONTEXT,
    )
    sizes = dict(size=dict(longest_edge=96), max_image_size=dict(longest_edge=SIDE))
    write_json(folder / "config.json", dict(
        architectures=["Idefics3ForConditionalGeneration"], model_type="idefics3", image_token_id=core.token_to_id("<image>"),
        scale_factor=2, tie_word_embeddings=False, torch_dtype="bfloat16", vocab_size=PADDED_VOCABULARY,
        text_config=dict(
            DECODER, architectures=["VLlama3ForCausalLM"], model_type="llama", head_dim=16, hidden_act="silu", bos_token_id=1,
            eos_token_id=2, pad_token_id=2, rms_norm_eps=1e-5, rope_scaling=None, rope_theta=100000, tie_word_embeddings=False,
        ),
        vision_config=dict(TOWER, **sizes, model_type="idefics3", hidden_act="gelu_pytorch_tanh", layer_norm_eps=1e-6, num_channels=3),
    ))
    write_json(folder / "generation_config.json", dict(bos_token_id=0, eos_token_id=core.token_to_id("<end_of_utterance>"), pad_token_id=2))
    write_json(folder / "preprocessor_config.json", dict(
        PLUS_MINUS_ONE, **processor, **sizes, image_processor_type="Idefics3ImageProcessor", do_convert_rgb=True,
        do_image_splitting=True, do_pad=True, resample=1,
    ))
    write_json(folder / "processor_config.json", dict(processor, image_seq_len=16))
    record_chats(folder, core, SMOLVLM_TEMPLATE, torch.bfloat16)


def gemma3(folder):
    special, line_ends = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "<start_of_turn>", "<end_of_turn>"], ["\n", "\n\n", "\n\n\n"]
    markers = dict(boi_token="<start_of_image>", eoi_token="<end_of_image>", image_token="<image_soft_token>")
    core = byte_fallback(special + line_ends)
    core.normalizer = normalizers.Replace(" ", "▁")
    core.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    core.post_processor = processors.TemplateProcessing("<bos> $A", "<bos> $A <bos>:1 $B:1", [("<bos>", 2)])
    core.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    core.add_special_tokens([*special, *markers.values()])
    core.add_tokens([AddedToken(token, normalized=False) for token in line_ends])
    processor = dict(processor_class="Gemma3Processor")
    save_tokenizer(
        folder, core, **processor, **markers, extra_special_tokens=markers, tokenizer_class="GemmaTokenizer", add_bos_token=True,
        add_eos_token=False, bos_token="<bos>", eos_token="<eos>", pad_token="<pad>", unk_token="<unk>", chat_template=GEMMA_TEMPLATE,
    )
    ends = [core.token_to_id("<eos>"), core.token_to_id("<end_of_turn>")]
    write_json(folder / "config.json", dict(
        architectures=["Gemma3ForConditionalGeneration"], model_type="gemma3", eos_token_id=ends, mm_tokens_per_image=16,
        **{f"{name}_index": core.token_to_id(token) for name, token in markers.items()}, torch_dtype="bfloat16",
        text_config=dict(
            DECODER, model_type="gemma3_text", intermediate_size=96, head_dim=16, query_pre_attn_scalar=6, sliding_window=24,
            sliding_window_pattern=2, rope_scaling=dict(rope_type="linear", factor=8.0),
        ),
        vision_config=dict(TOWER, model_type="siglip_vision_model", vision_use_head=False),
    ))
    write_json(folder / "generation_config.json", dict(bos_token_id=2, eos_token_id=ends, pad_token_id=0))
    write_json(folder / "preprocessor_config.json", dict(
        PLUS_MINUS_ONE, **processor, image_processor_type="Gemma3ImageProcessor", do_convert_rgb=None, do_pan_and_scan=None,
        image_seq_length=16, resample=2, size=dict(height=SIDE, width=SIDE),
    ))
    write_json(folder / "processor_config.json", dict(processor, image_seq_length=16))

    def stop_repeating(model):
        """With large tied embeddings, the likeliest next token is always the last one."""
        model.lm_head.weight.mul_(0.2)
        model.get_decoder().norm.weight.add_(1).mul_(8).sub_(1)

    model, prompts = record_chats(folder, core, GEMMA_TEMPLATE, torch.bfloat16, published_name, stop_repeating)
    for inputs in prompts[1:]:
        causal = inputs | dict(token_type_ids=torch.zeros_like(inputs["token_type_ids"]))
        change = (model(**inputs).logits - model(**causal).logits)[0, -1].abs().max()
        assert change > 0.2, f"A causal mask over the picture moves the logits by only {change}"


def llava(folder):
    special = ["<unk>", "<s>", "</s>"]
    core = byte_fallback(special)
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    core.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 1)])
    core.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)])
    core.add_special_tokens([*special, "<image>", "<pad>"])
    processor, image = dict(processor_class="LlavaProcessor"), dict(image_token="<image>")
    save_tokenizer(
        folder, core, **processor, **image, extra_special_tokens=image, tokenizer_class="LlamaTokenizer", add_bos_token=True,
        add_eos_token=False, legacy=False, bos_token="<s>", eos_token="</s>", pad_token="<pad>", unk_token="<unk>",
    )
    pad, strategy = dict(pad_token_id=core.token_to_id("<pad>")), dict(vision_feature_select_strategy="default")
    write_json(folder / "config.json", dict(
        architectures=["LlavaForConditionalGeneration"], model_type="llava", image_token_index=core.token_to_id("<image>"), **pad,
        **strategy, vision_feature_layer=-2, projector_hidden_act="gelu", tie_word_embeddings=False, torch_dtype="float16",
        vocab_size=PADDED_VOCABULARY, text_config=dict(DECODER, architectures=["LlamaForCausalLM"], model_type="llama", rms_norm_eps=1e-5),
        vision_config=dict(TOWER, model_type="clip_vision_model", patch_size=8, projection_dim=32),
    ))
    write_json(folder / "generation_config.json", dict(bos_token_id=1, eos_token_id=2, **pad))
    write_json(folder / "preprocessor_config.json", dict(
        RESCALE | CLIP_PIXELS, **processor, image_processor_type="CLIPImageProcessor", do_convert_rgb=True,
        size=dict(shortest_edge=SIDE), crop_size=dict(height=SIDE, width=SIDE),
    ))
    write_json(folder / "processor_config.json", dict(processor, **image, **strategy, num_additional_image_tokens=1, patch_size=8))
    record_chats(folder, core, LLAVA_TEMPLATE, torch.float16, published_name)


MODELS = {recipe.__name__: recipe for recipe in [clip, siglip, idefics3, gemma3, llava]}

draw_pictures()
for name in sys.argv[1:] or MODELS:
    torch.manual_seed(7)
    MODELS[name](empty_folder(FIXTURES / "vision" / name))
