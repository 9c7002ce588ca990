"""Records what transformers computes in float32 for the real models that the tests download.

    pip install torch transformers
    python tests/reference/record_real.py
"""

import json
from pathlib import Path

import torch
import transformers as hf

FIXTURES = Path(__file__).parent.parent / "fixtures"
TEXT = (FIXTURES / "opticks.txt").read_text()
WINDOW = 512
MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}
CHATS = [
    [{"role": "user", "content": "What is the capital of France?"}],
    [
        {"role": "system", "content": "You are a careful teacher."},
        {"role": "user", "content": "Größe 🦊?\n\n"},
        {"role": "assistant", "content": "I do not follow."},
        {"role": "user", "content": "Explain why the sky is blue."},
    ],
]


@torch.no_grad()
def record(name, repo):
    tokenizer = hf.AutoTokenizer.from_pretrained(repo)
    model = hf.AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32).eval()

    def greedy(ids):
        tokens = model.generate(torch.tensor([ids]), max_new_tokens=32, do_sample=False)[0, len(ids) :].tolist()
        return dict(ids=ids, greedy=tokens, text=tokenizer.decode(tokens, skip_special_tokens=True))

    def score(text):
        """Each window predicts WINDOW tokens; its last token begins the next window."""
        ids = tokenizer(text)["input_ids"]
        total = 0.0
        for start in range(0, len(ids) - 1, WINDOW):
            window = torch.tensor([ids[start : start + WINDOW + 1]])
            total += float(model(window, labels=window).loss) * (window.shape[1] - 1)
        return dict(window=WINDOW, characters=len(text), tokens=len(ids) - 1, loss=total / (len(ids) - 1))

    prompt = "The three primary colours are"
    reference = dict(
        model=repo,
        transformers=hf.__version__,
        completion=dict(prompt=prompt, **greedy(tokenizer(prompt)["input_ids"])),
        chats=[
            dict(messages=chat, **greedy(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]))
            for chat in (CHATS if tokenizer.chat_template else [])
        ],
        opticks=score(TEXT),
        opening=score(TEXT[:3000]),
    )
    (FIXTURES / f"{name}.json").write_text(json.dumps(reference, ensure_ascii=False) + "\n")


for name, repo in MODELS.items():
    record(name, repo)
