"""Records whether transformers starts a text with BOS, for each way that a model's files can ask for one.

Version 5 reads only tokenizer.json, so this uses version 4, for which models with `add_bos_token` were published.

    pip install 'transformers<5'
    python tests/reference/record_bos.py
"""

import itertools
import json
import tempfile
from pathlib import Path

import transformers as hf

FIXTURES = Path(__file__).parent.parent / "fixtures"
original = json.loads((FIXTURES / "models" / "llama" / "tokenizer.json").read_text())
classes = ["LlamaTokenizerFast", "GemmaTokenizer", "PreTrainedTokenizerFast", "Qwen2Tokenizer"]
cases = []
for name, flag, post_processor in itertools.product(classes, [True, False], [True, False]):
    config = dict(tokenizer_class=name, add_bos_token=flag, bos_token="<s>", eos_token="</s>", unk_token="<unk>")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokenizer.json").write_text(json.dumps(original if post_processor else original | dict(post_processor=None)))
        Path(folder, "tokenizer_config.json").write_text(json.dumps(config))
        ids = hf.AutoTokenizer.from_pretrained(folder)("Light")["input_ids"]
    cases.append(dict(config=config, post_processor=post_processor, ids=ids))
(FIXTURES / "bos.json").write_text(json.dumps(cases) + "\n")
