"""Records the ids that llama.cpp and transformers give, with real vocabularies in GGUF files.

Both always read the whole vocabulary. The fixture keeps the tokens that the texts can reach, numbered afresh.

    pip install torch transformers gguf sentencepiece protobuf
    python tests/reference/record_gguf_tokenizers.py LLAMA_CPP_SOURCE LLAMA_CPP_PREFIX

The prefix has llama.cpp's include/ and lib/. With `--whole FOLDER` nothing is trimmed, and there are ten times the
texts; run tests/unit/gguf-tokenizer.test.ts on those with GGUF_TOKENIZERS=FOLDER.
"""

import argparse
import gzip
import json
import re
import subprocess
import sys
import tempfile
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import gguf
import tokenizers
import transformers as hf
from gguf_tokenizer_texts import marked_texts, plain_texts
from huggingface_hub import snapshot_download
from transformers.convert_slow_tokenizer import LlamaConverter
from transformers.tokenization_utils_base import generate_merges

HERE = Path(__file__).parent
parser = argparse.ArgumentParser()
parser.add_argument("source", type=Path)
parser.add_argument("prefix", type=Path)
parser.add_argument("--whole", type=Path)
args = parser.parse_args()
OUT = args.whole or HERE.parent / "fixtures" / "gguf-tokenizers"
TEXTS = plain_texts((HERE.parent / "fixtures" / "opticks.txt").read_text(), 3000 if args.whole else 300)
PAIR = ["Hello world", "camelCaseName"]
NORMAL, UNKNOWN, CONTROL, ADDED, UNUSED, BYTE = range(1, 7)
KEY = "tokenizer.ggml."
scratch = tempfile.TemporaryDirectory()
WORK = Path(scratch.name)


def read(path):
    """The architecture and name, and the keys under tokenizer.ggml without that prefix."""
    fields = gguf.GGUFReader(path).fields
    wanted = [name for name in fields if name.startswith(KEY) or name in ("general.architecture", "general.name")]
    return {name.removeprefix(KEY): fields[name].contents() for name in wanted}


def write(keys):
    path = WORK / "vocabulary.gguf"
    writer = gguf.GGUFWriter(path, keys["general.architecture"])
    adders = {str: writer.add_string, bool: writer.add_bool, int: writer.add_uint32, list: writer.add_array}
    for name, value in keys.items():
        if name == "precompiled_charsmap":
            writer.add_precompiled_charsmap(bytes(value))
        elif name != "general.architecture":
            adders[type(value)](name if name.startswith("general.") else KEY + name, value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def llama_cpp(keys, texts):
    given = "".join(f"{text}\0" for text in texts).encode()
    run = subprocess.run([WORK / "tokenize", write(keys)], input=given, capture_output=True, check=True)
    return [[int(id) for id in line.split()] for line in run.stdout.decode().splitlines()]


def save(name, keys, **recorded):
    metadata = {key if key.startswith("general.") else KEY + key: value for key, value in keys.items()}
    text = json.dumps(dict(metadata=metadata, **recorded), ensure_ascii=False, separators=(",", ":"))
    (OUT / f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


def converted(repo, architecture=None):
    """A model's tokenizer through llama.cpp's converter, and as it is published."""
    folder = WORK / repo
    snapshot_download(repo, local_dir=folder, allow_patterns=["config.json", "tok*", "*.model", "special*"])
    if architecture:
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | dict(architectures=[architecture])))
    convert = [sys.executable, args.source / "convert_hf_to_gguf.py", "--vocab-only", "--outfile", folder / "v.gguf"]
    subprocess.run([*convert, folder], check=True, capture_output=True)
    return read(folder / "v.gguf"), hf.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))


def shipped(name):
    keys = read(args.source / "models" / f"ggml-vocab-{name}.gguf")
    vocab = {token: id for id, token in enumerate(keys["tokens"])}
    return keys, vocab, [tuple(merge.split(" ")) for merge in keys.get("merges", [])]


def added_in(keys, strips=lambda token: False):
    return [
        tokenizers.AddedToken(token, special=kind != ADDED, normalized=False, rstrip=strips(token))
        for token, kind in zip(keys["tokens"], keys["token_type"])
        if kind in (UNKNOWN, CONTROL, ADDED) and not re.fullmatch(r"\[PAD\d+\]", token)
    ]


def qwen(name, tokenizer_class):
    """llama.cpp's test file. Qwen3.5's is Qwen2's vocabulary under its own splitting."""
    keys, vocab, merges = shipped(name)
    # The vocabulary is older than the type for padding, and llama.cpp would find its padding in texts.
    keys["token_type"] = [UNUSED if kind == ADDED else kind for kind in keys["token_type"]]
    tokenizer = tokenizer_class(vocab=vocab, merges=merges)
    tokenizer.add_tokens(added_in(keys))
    return keys, tokenizer


def llama2(name, strips=lambda token: False):
    """The form of Llama 2's and Phi-3's published tokenizer.json, from transformers' parts."""
    keys, vocab, _ = shipped(name)
    keys["token_type"] = [UNUSED if t.startswith("[PAD") else k for t, k in zip(keys["tokens"], keys["token_type"])]
    merges = generate_merges(vocab, dict(zip(keys["tokens"], keys["scores"])))
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges, byte_fallback=True))
    inner.normalizer = LlamaConverter.normalizer(SimpleNamespace(original_tokenizer=None), None)
    inner.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", "<s> $A <s> $B", [("<s>", 1)])
    inner.add_tokens(added_in(keys, strips))
    return keys, hf.PreTrainedTokenizerFast(tokenizer_object=inner)


def gemma():
    """Gemma 4's vocabulary, laid out as the converter lays out Gemma 3's. transformers gets Google's own merges."""
    keys, vocab, merges = shipped("gemma-4")
    kinds = [ADDED if kind == NORMAL and not 238 <= id < 255968 else kind for id, kind in enumerate(keys["token_type"])]
    keys["token_type"] = [CONTROL if t.startswith("<unused") else kind for t, kind in zip(keys["tokens"], kinds)]
    tokenizer = hf.GemmaTokenizer(vocab=vocab, merges=merges, add_bos_token=True)
    tokenizer.add_tokens(added_in(keys))
    del keys["merges"]
    keys["tokens"] = [t.replace("▁", " ") if kind == ADDED else t for t, kind in zip(keys["tokens"], kinds)]
    keys["scores"] = [494.0 - id if kind == NORMAL else -1000.0 for id, kind in enumerate(kinds)]
    return keys | {"general.architecture": "gemma3", "model": "llama"}, tokenizer


def gemma4():
    keys, vocab, merges = shipped("gemma-4")
    tokenizer = hf.GemmaTokenizer(vocab=vocab, merges=merges, add_bos_token=True)
    tokenizer.add_tokens(added_in(keys))
    return keys, tokenizer


def reachable(keys, texts, used):
    """BPE passes through tokens that it does not end with, so it keeps every one that is part of a text."""
    whole = " " + " ".join(texts + [unicodedata.normalize("NFC", text) for text in texts])
    if keys["model"] == "gpt2":
        whole = tokenizers.pre_tokenizers.ByteLevel(use_regex=False).pre_tokenize_str(whole)[0][0]
    else:
        whole = whole.replace(" ", "▁")
    used = used | {id for name, id in keys.items() if name.endswith("_token_id")}
    return [
        id
        for id, (token, kind) in enumerate(zip(keys["tokens"], keys["token_type"]))
        if id in used
        or id % 200 == 0
        or (kind not in (NORMAL, UNUSED) and not re.search("unused|reserved", token))
        or token in whole
    ]


def trimmed(keys, kept):
    small = keys | {name: [keys[name][id] for id in kept] for name in ("tokens", "token_type", "scores") if name in keys}
    small |= {name: kept.index(id) for name, id in keys.items() if name.endswith("_token_id")}
    if "merges" in keys:
        known = set(small["tokens"])
        small["merges"] = [m for m in keys["merges"] if {m.replace(" ", ""), *m.split(" ")} <= known]
    return small


def record(name, keys, tokenizer, markers):
    texts = TEXTS + marked_texts(markers)
    ours, theirs, pair = tokenizer(texts)["input_ids"], llama_cpp(keys, texts), tokenizer(*PAIR, return_token_type_ids=True)
    used = {id for ids in [*ours, *theirs, pair["input_ids"]] for id in ids}
    kept = range(len(keys["tokens"])) if args.whole else reachable(keys, texts, used)
    place = {id: at for at, id in enumerate(kept)}
    renumbered = lambda ids: [place[id] for id in ids]
    cases = [
        dict(text=text, transformers=renumbered(a)) | ({} if a == b else dict(llama_cpp=renumbered(b)))
        for text, a, b in zip(texts, ours, theirs, strict=True)
    ]
    framed = dict(texts=PAIR, ids=renumbered(pair["input_ids"]), types=pair["token_type_ids"])
    save(name, trimmed(keys, kept), cases=cases, pair=framed)
    differing = sum("llama_cpp" in case for case in cases)
    print(f"{name}: llama.cpp differs on {differing} of {len(cases)}", flush=True)


def record_splitting():
    """llama.cpp's ids under each `pre`. The vocabulary was trained on unsplit texts, so a wrong split shows."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    trained = tokenizers.Tokenizer(tokenizers.models.BPE())
    trained.pre_tokenizer = byte_level(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=2500, initial_alphabet=byte_level.alphabet(), show_progress=False)
    trained.train_from_iterator(TEXTS, trainer)
    model = json.loads(trained.to_str())["model"]
    keys = {"general.architecture": "llama", "model": "gpt2", "add_bos_token": False, "add_eos_token": False}
    keys |= dict(tokens=sorted(model["vocab"], key=model["vocab"].get), merges=[" ".join(m) for m in model["merges"]])
    table = (HERE.parent.parent / "shared/checkpoint/gguf/pre-tokenizers.ts").read_text().split("const TABLE")[1]
    groups = {}
    for name in re.findall(r'"([a-z][\w.-]+)"', table.split("export")[0]):
        try:
            groups.setdefault(json.dumps(llama_cpp(keys | dict(pre=name), TEXTS)), []).append(name)
        except subprocess.CalledProcessError as error:
            if b"unknown pre-tokenizer" not in error.stderr:
                raise
            print(f"this llama.cpp is too old for {name}")
    save("splitting", keys, texts=TEXTS, groups=[dict(names=n, ids=json.loads(ids)) for ids, n in groups.items()])


OUT.mkdir(parents=True, exist_ok=True)
libraries = [f"-I{args.prefix}/include", f"-L{args.prefix}/lib", f"-Wl,-rpath,{args.prefix}/lib", "-lllama"]
subprocess.run(["cc", HERE / "gguf_tokenize.c", "-o", WORK / "tokenize", *libraries], check=True)
record_splitting()
record("gpt2", *converted("openai-community/gpt2"), ["<|endoftext|>"])
record("smollm2", *converted("HuggingFaceTB/SmolLM2-135M-Instruct"), ["<|im_start|>", "<|im_end|>"])
record("smollm3", *converted("HuggingFaceTB/SmolLM3-3B"), ["<|im_end|>", "<think>", "</tool_call>"])
record("granite4", *converted("ibm-granite/granite-4.0-350m"), ["<|start_of_role|>", "<|end_of_text|>", "<tool_call>"])
record("qwen2", *qwen("qwen2", hf.Qwen2Tokenizer), ["<|im_start|>", "<|endoftext|>", "</s>"])
record("roberta", *converted("FacebookAI/roberta-base", "RobertaModel"), ["</s>", "<mask>"])
record("llama2", *llama2("llama-spm"), ["<s>", "</s>"])
phi3_strips = lambda token: token not in ("<unk>", "<s>", "<|endoftext|>")
record("phi3", *llama2("phi-3", phi3_strips), ["<s>", "</s>", "<|user|>", "<|end|>", "<|endoftext|>"])
record("gemma", *gemma(), ["<bos>", "<|turn>", "<|tool_call>", "</s>"])
record("gemma4", *gemma4(), ["<bos>", "<|turn>", "<|tool_call>", '<|"|>', "</s>"])
record("qwen35", *qwen("qwen35", hf.Qwen3_5Tokenizer), ["<|im_start|>", "<|endoftext|>"])
record("minilm", *converted("sentence-transformers/all-MiniLM-L6-v2"), ["[SEP]", "[MASK]"])
record("xlm-roberta", *converted("FacebookAI/xlm-roberta-base", "XLMRobertaModel"), ["</s>"])
record("t5", *converted("google-t5/t5-small"), ["</s>"])
