"""Trains a small tiktoken.model, and records the ids that tiktoken gives with Kimi's pattern and added tokens.

    pip install tiktoken regex
    python tests/reference/record_tiktoken.py
"""

import base64
import json
from pathlib import Path

import tiktoken
from gguf_tokenizer_texts import marked_texts, plain_texts
from tiktoken._educational import bpe_train

FIXTURES = Path(__file__).parent.parent / "fixtures"
RANKS = 500
# `pat_str` in Kimi's tokenization_kimi.py.
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LEAD, ENDING = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
PATTERN = "|".join([
    r"[\p{Han}]+", f"{LEAD}{UPPER}*{LOWER}+{ENDING}", f"{LEAD}{UPPER}+{LOWER}*{ENDING}", r"\p{N}{1,3}",
    r" ?[^\s\p{L}\p{N}]+[\r\n]*", r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+",
])
# By id less RANKS, with whether each is special. As in Kimi's, some ids between them have no name.
ADDED = {
    0: ("[BOS]", True), 1: ("[EOS]", True), 2: ("<|im_end|>", True), 3: ("<|im_user|>", True),
    11: ("<|tool_calls_section_begin|>", False), 12: ("<think>", False), 19: ("[PAD]", True),
}

texts = plain_texts((FIXTURES / "opticks.txt").read_text(), 200)
# Trained on whole lines, so that some tokens span places where the pattern splits.
ranks = bpe_train("\n".join(texts), RANKS - 1, r"[^\n]+|\n+", visualise=None)
# No merges lead to this one, which tiktoken gives only for a whole word.
ranks[b"constructor"] = RANKS - 1
assert len(ranks) == RANKS
special_tokens = {content: RANKS + at for at, (content, _) in ADDED.items()}
encoding = tiktoken.Encoding("tiny", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens=special_tokens)
texts += ["constructor", "constructors", *marked_texts(special_tokens)]

config = dict(
    tokenizer_class="TikTokenTokenizer", auto_map=dict(AutoTokenizer=["tokenization_kimi.TikTokenTokenizer", None]),
    bos_token="[BOS]", eos_token="[EOS]", pad_token="[PAD]",
    added_tokens_decoder={RANKS + at: dict(content=content, special=special) for at, (content, special) in ADDED.items()},
)
cases = [[text, encoding.encode(text, allowed_special="all")] for text in texts]
folder = FIXTURES / "tiktoken"
folder.mkdir(exist_ok=True)
(folder / "tiktoken.model").write_text("".join(f"{base64.b64encode(token).decode()} {rank}\n" for token, rank in ranks.items()))
(folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n")
(folder / "reference.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")
