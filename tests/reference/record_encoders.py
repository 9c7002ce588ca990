"""Builds the tiny text encoders and records what transformers and sentence-transformers compute for them.

    pip install torch transformers sentence-transformers sentencepiece protobuf
    python tests/reference/record_encoders.py [NAME ...]

Each folder's reference.json has `cases`, whose `values` are the model's raw output for that input alone. Embedding
models add `queryCases` (under the query prompt, which `ids` includes and `text` does not). bert_embed adds `truncated`,
and `pooling`: other contents of 1_Pooling/config.json, with their results when no module follows.
"""

import shutil
import string
import sys
import tempfile
from pathlib import Path

import sentence_transformers as st
import torch
import transformers as hf
from tiny_parts import (
    FIXTURES, TEXT, VOCABULARY, byte_level, empty_folder, load_exactly, randomise, rounded, unigram, write_json,
    write_vocab_and_merges, write_weights,
)
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

MAX_TOKENS = 128
WORDS = TEXT[TEXT.index("By the Rays") :].split()
ACCENTS = "Größe 🦊 of a naïve Café, cafe\u0301 and ﬁne 光!"
QUESTION = "What is a Ray of Light?"

SHAPE = dict(
    hidden_size=64, intermediate_size=96, num_hidden_layers=3, num_attention_heads=4, hidden_act="gelu",
    attention_probs_dropout_prob=0.1, hidden_dropout_prob=0.1, initializer_range=0.02,
)
BERT = dict(SHAPE, model_type="bert", layer_norm_eps=1e-12, max_position_embeddings=MAX_TOKENS, pad_token_id=0, type_vocab_size=2)
ROBERTA = dict(
    SHAPE, model_type="roberta", layer_norm_eps=1e-5, max_position_embeddings=MAX_TOKENS + 2, bos_token_id=0, pad_token_id=1,
    eos_token_id=2, type_vocab_size=1,
)
DISTILBERT = dict(
    model_type="distilbert", activation="gelu", dim=64, hidden_dim=96, n_heads=4, n_layers=3, max_position_embeddings=MAX_TOKENS,
    pad_token_id=0, sinusoidal_pos_embds=False, tie_weights_=True, attention_dropout=0.1, dropout=0.1, qa_dropout=0.1,
    seq_classif_dropout=0.2, initializer_range=0.02,
)
QWEN3 = dict(
    model_type="qwen3", hidden_size=64, intermediate_size=96, num_hidden_layers=3, num_attention_heads=4, num_key_value_heads=2,
    head_dim=32, hidden_act="silu", attention_bias=False, max_position_embeddings=MAX_TOKENS, max_window_layers=3,
    rms_norm_eps=1e-6, rope_scaling=None, rope_theta=1000000, sliding_window=None, use_sliding_window=False,
    tie_word_embeddings=True, torch_dtype="bfloat16",
)
POOLING_FLAGS = dict(
    cls="cls_token", mean="mean_tokens", max="max_tokens", mean_sqrt_len_tokens="mean_sqrt_len_tokens",
    weightedmean="weightedmean_tokens", lasttoken="lasttoken",
)


def word_piece(folder, lowercase=True):
    reserved = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    letters = string.ascii_lowercase + string.digits + "ß" + ("" if lowercase else string.ascii_uppercase + "éïö")
    # The trainer numbers the alphabet in hash order unless it is given, and those numbers break ties between merges.
    alphabet = [*string.punctuation, "光", *letters, *("##" + letter for letter in letters)]
    core = Tokenizer(models.WordPiece())
    core.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    core.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    core.train_from_iterator([TEXT], trainers.WordPieceTrainer(vocab_size=VOCABULARY, special_tokens=reserved + alphabet))
    vocab = core.get_vocab()
    core = Tokenizer(models.WordPiece(vocab, unk_token="[UNK]"))
    core.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    core.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    core.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)])
    core.decoder = decoders.WordPiece()
    core.add_special_tokens(reserved)
    (folder / "vocab.txt").write_text("".join(token + "\n" for token in sorted(vocab, key=vocab.get)))
    write_json(folder / "tokenizer_config.json", dict(do_lower_case=lowercase, model_max_length=MAX_TOKENS))
    return core


def roberta_bpe(folder):
    core = byte_level(pre_tokenizers.ByteLevel(add_prefix_space=False), ["<s>", "<pad>", "</s>", "<unk>"])
    core.add_special_tokens([AddedToken("<mask>", lstrip=True, special=True)])
    core.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    write_vocab_and_merges(folder, core)
    write_json(folder / "vocab.json", dict(sorted(core.get_vocab().items(), key=lambda entry: entry[1])), None)
    write_json(folder / "tokenizer_config.json", dict(model_max_length=MAX_TOKENS))
    return core


def xlmr_unigram(folder):
    proto = unigram(TEXT)
    pieces = [(piece.piece, piece.score) for piece in proto.pieces if piece.type == piece.NORMAL]
    reserved = ["<s>", "<pad>", "</s>", "<unk>"]
    core = Tokenizer(models.Unigram([*((token, 0.0) for token in reserved), *pieces, ("<mask>", 0.0)], unk_id=3))
    core.normalizer = normalizers.Precompiled(proto.normalizer_spec.precompiled_charsmap)
    core.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    core.post_processor = processors.TemplateProcessing("<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)])
    core.decoder = decoders.Metaspace()
    core.add_special_tokens([*reserved, "<mask>"])
    write_json(folder / "tokenizer_config.json", dict(model_max_length=MAX_TOKENS))
    return core


def qwen_bpe(folder):
    split = pre_tokenizers.Split(Regex(PRETOKENIZE_REGEX), "isolated")
    core = byte_level(pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]))
    core.normalizer = normalizers.NFC()
    core.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    end = processors.TemplateProcessing("$A <|endoftext|>", "$A $B <|endoftext|>", [("<|endoftext|>", VOCABULARY)])
    core.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), end])
    write_vocab_and_merges(folder, core)
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    write_json(folder / "tokenizer_config.json", dict(
        tokenizer_class="Qwen2Tokenizer", add_bos_token=False, add_prefix_space=False, bos_token=None, eos_token="<|im_end|>",
        pad_token="<|endoftext|>", unk_token=None, model_max_length=4 * MAX_TOKENS, chat_template=template,
    ))
    return core


def labels(*names):
    return dict(id2label=dict(enumerate(names)), label2id={name: index for index, name in enumerate(names)})


def gamma_and_beta(name):
    return name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")


def build(folder, core, architecture, config, built_as=None, rename=str, extra=None, dtype=torch.float16):
    if core:
        core.save(str(folder / "tokenizer.json"), pretty=False)
    size = core.get_vocab_size() if core else VOCABULARY
    write_json(folder / "config.json", dict(architectures=[architecture], vocab_size=size) | config)
    model = getattr(hf, built_as or architecture)(hf.AutoConfig.from_pretrained(folder))
    randomise(model)
    # named_parameters lists a tied tensor once, under the name that the published files use.
    write_weights(folder, {rename(name): tensor for name, tensor in model.named_parameters()} | (extra or {}), dtype)


def passage(count_tokens, at_most, start=0):
    """The longest run of words from the book that fits."""
    runs = (" ".join(WORDS[start : start + count]) for count in range(at_most, 0, -1))
    return next(run for run in runs if count_tokens(run) <= at_most)


def inputs(tokenizer, question=None, mark=str):
    """Five inputs as (text,) or (question, text): a short one, two of equal length, a long one, and one with accents."""
    def shape(text):
        return (question, mark(text)) if question else (mark(text),)

    def count(text):
        return len(tokenizer(*shape(text), verbose=False)["input_ids"])

    first = passage(count, 34, 20)
    second = next(text for start in range(60, 400) if count(text := passage(count, 34, start)) == count(first))
    return [shape(text) for text in ["The Light passes.", first, passage(count, 90), second, ACCENTS]]


def record_task(folder, auto_class, choose=inputs):
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    model = load_exactly(auto_class, folder)
    cases = []
    for texts in choose(tokenizer):
        encoded = tokenizer(*texts, return_tensors="pt", return_token_type_ids=model.config.model_type == "bert")
        output = model(**encoded)
        case = dict(zip(["text", "pair"], texts), ids=encoded.input_ids[0].tolist())
        check_ids(folder, texts, case["ids"])
        if "token_type_ids" in encoded:
            case["typeIds"] = encoded.token_type_ids[0].tolist()
        values = torch.stack([output.start_logits, output.end_logits], -1) if "start_logits" in output else output.logits
        if auto_class is hf.AutoModelForMaskedLM:
            case["rows"] = [row for row, token in enumerate(case["ids"]) if token == tokenizer.mask_token_id]
            values = values[0, case["rows"]]
        cases.append(case | dict(values=rounded(values)))
    write_json(folder / "reference.json", dict(transformers=hf.__version__, cases=cases), None)


def check_ids(folder, texts, ids):
    """transformers rebuilds a known family's tokenizer from its vocabulary, so make sure that the file agrees with it."""
    if (folder / "tokenizer.json").exists():
        core = Tokenizer.from_file(str(folder / "tokenizer.json"))
        core.no_padding()
        core.no_truncation()
        assert core.encode(*texts).ids == ids, texts


def masked(tokenizer):
    def mark(text):
        """Masks the second word, and the twelfth if there is one."""
        return " ".join(tokenizer.mask_token if index in (1, 11) else word for index, word in enumerate(text.split()))

    return inputs(tokenizer, mark=mark)


def pairs(tokenizer):
    return inputs(tokenizer, QUESTION)


def singles_and_a_pair(tokenizer):
    return [*inputs(tokenizer), pairs(tokenizer)[1]]


def pooling(*modes, include_prompt=True):
    flags = {f"pooling_mode_{flag}": mode in modes for mode, flag in POOLING_FLAGS.items()}
    return dict(word_embedding_dimension=64, **flags, include_prompt=include_prompt)


def write_modules(folder, *kinds):
    modules = [
        dict(idx=index, name=str(index), path=f"{index}_{kind}" if index else "", type=f"sentence_transformers.models.{kind}")
        for index, kind in enumerate(["Transformer", *kinds])
    ]
    write_json(folder / "modules.json", modules)


def write_prompts(folder, **prompts):
    write_json(folder / "config_sentence_transformers.json", dict(prompts=prompts, default_prompt_name=None, similarity_fn_name="cosine"))


def embed(folder, texts, prompt_name=None):
    model = st.SentenceTransformer(str(folder), device="cpu", model_kwargs=dict(dtype=torch.float32, attn_implementation="eager"))
    normalises = type(model[-1]).__name__ == "Normalize"
    seen = {}
    model[-2 if normalises else -1].register_forward_hook(lambda _module, _inputs, features: seen.update(features))
    cases = []
    for text in texts:
        embedding = model.encode(text, prompt_name=prompt_name)
        case = dict(text=text, ids=seen["input_ids"][0].tolist(), values=rounded(seen["sentence_embedding"]))
        if len(case["ids"]) < model.max_seq_length:
            check_ids(folder, [model.prompts.get(prompt_name, "") + text], case["ids"])
        cases.append(case | dict(embedding=rounded(embedding)) if normalises else case)
    return cases


def embedding_reference(folder):
    texts = [text for (text,) in inputs(hf.AutoTokenizer.from_pretrained(folder))]
    return dict(
        transformers=hf.__version__, sentenceTransformers=st.__version__, cases=embed(folder, texts),
        queryCases=embed(folder, [QUESTION, texts[1], ACCENTS], "query"),
    )


def pool_otherwise(folder, texts, name, config, prompt_name=None):
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(folder, Path(scratch) / "model"))
        write_modules(copy, "Pooling")
        write_json(copy / "1_Pooling/config.json", config)
        prompt = dict(promptName=prompt_name) if prompt_name else {}
        return dict(name=name, config=config, **prompt, cases=embed(copy, texts, prompt_name))


def bert_embed(folder):
    core = word_piece(folder)
    # Below max_seq_length, as in all-MiniLM-L6-v2, so obeying either setting gives the wrong ids.
    core.enable_truncation(48)
    core.enable_padding(length=48)
    build(folder, core, "BertModel", BERT, extra={"embeddings.position_ids": torch.arange(MAX_TOKENS)[None]})
    write_modules(folder, "Pooling", "Dense", "Normalize")
    write_prompts(folder, query="query: ", document="passage: ")
    write_json(folder / "sentence_bert_config.json", dict(max_seq_length=96, do_lower_case=False))
    write_json(folder / "1_Pooling/config.json", pooling("mean"))
    dense = dict(in_features=64, out_features=32, bias=True, activation_function="torch.nn.modules.activation.Tanh")
    write_json(folder / "2_Dense/config.json", dense)
    write_weights(folder / "2_Dense", {"linear.weight": torch.randn(32, 64) / 8, "linear.bias": torch.randn(32) / 10}, torch.float16)

    reference = embedding_reference(folder)
    texts = [case["text"] for case in reference["cases"]]
    variants = [pool_otherwise(folder, texts, mode, pooling(mode)) for mode in POOLING_FLAGS]
    variants.append(pool_otherwise(folder, texts, "cls+mean", pooling("cls", "mean")))
    queries = [case["text"] for case in reference["queryCases"]]
    variants.append(pool_otherwise(folder, queries, "mean without prompt", pooling("mean", include_prompt=False), "query"))
    reference |= dict(truncated=embed(folder, [" ".join(WORDS[:120])])[0], pooling=variants)
    write_json(folder / "reference.json", reference, None)


def qwen3_embed(folder):
    config = QWEN3 | dict(bos_token_id=VOCABULARY, eos_token_id=VOCABULARY, vocab_size=VOCABULARY + 3)
    build(folder, qwen_bpe(folder), "Qwen3ForCausalLM", config, built_as="Qwen3Model", dtype=torch.bfloat16)
    load_exactly(hf.AutoModel, folder)
    write_json(folder / "generation_config.json", dict(bos_token_id=VOCABULARY, eos_token_id=VOCABULARY, max_new_tokens=2048))
    write_modules(folder, "Pooling", "Normalize")
    write_prompts(folder, query="Instruct: Find the passage that answers\nQuery:", document="")
    write_json(folder / "1_Pooling/config.json", pooling("lasttoken"))
    write_json(folder / "reference.json", embedding_reference(folder), None)


def bert_rerank(folder):
    config = BERT | labels("LABEL_0") | dict(num_attention_heads=2, sbert_ce_default_activation_function="torch.nn.modules.linear.Identity")
    build(folder, word_piece(folder), "BertForSequenceClassification", config)
    record_task(folder, hf.AutoModelForSequenceClassification, pairs)


def bert_ner(folder):
    word_piece(folder, lowercase=False)
    build(folder, None, "BertForTokenClassification", BERT | labels("O", "B-PER", "I-PER", "B-LOC", "I-LOC"), rename=gamma_and_beta)
    record_task(folder, hf.AutoModelForTokenClassification)


def bert_mask(folder):
    build(folder, word_piece(folder), "BertForMaskedLM", BERT, built_as="BertForPreTraining", rename=gamma_and_beta)
    record_task(folder, hf.AutoModelForMaskedLM, masked)


def distilbert_qa(folder):
    build(folder, word_piece(folder, lowercase=False), "DistilBertForQuestionAnswering", DISTILBERT)
    record_task(folder, hf.AutoModelForQuestionAnswering, pairs)


def distilbert_classify(folder):
    build(folder, word_piece(folder), "DistilBertForSequenceClassification", DISTILBERT | labels("NEGATIVE", "NEUTRAL", "POSITIVE"))
    record_task(folder, hf.AutoModelForSequenceClassification, singles_and_a_pair)


def distilbert_mask(folder):
    build(folder, word_piece(folder), "DistilBertForMaskedLM", DISTILBERT | dict(n_heads=2))
    record_task(folder, hf.AutoModelForMaskedLM, masked)


def roberta_mask(folder):
    build(folder, roberta_bpe(folder), "RobertaForMaskedLM", ROBERTA, extra={"roberta.embeddings.position_ids": torch.arange(MAX_TOKENS + 2)[None]})
    # The pad token takes position 1 and is not counted, which moves every later position.
    record_task(folder, hf.AutoModelForMaskedLM, lambda tokenizer: [*masked(tokenizer), ("The Rays<pad> of <mask> are refracted.",)])


def xlmr_classify(folder):
    config = ROBERTA | labels("optics", "colour") | dict(model_type="xlm-roberta", problem_type="multi_label_classification")
    build(folder, xlmr_unigram(folder), "XLMRobertaForSequenceClassification", config)
    record_task(folder, hf.AutoModelForSequenceClassification, singles_and_a_pair)


RECIPES = [
    bert_embed, bert_rerank, bert_ner, bert_mask, distilbert_qa, distilbert_classify, distilbert_mask, roberta_mask,
    xlmr_classify, qwen3_embed,
]
MODELS = {recipe.__name__: recipe for recipe in RECIPES}

for name in sys.argv[1:] or MODELS:
    torch.manual_seed(7)
    MODELS[name](empty_folder(FIXTURES / "encoders" / name))
