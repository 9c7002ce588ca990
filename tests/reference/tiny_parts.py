"""What record_encoders.py and record_vision.py share: random weights, small tokenizers and file writing.

Configs and tokenizer files are written here field by field, because `save_pretrained` writes today's layout and the
published repositories have an older one.
"""

import io
import json
import shutil
import tempfile
import unicodedata
from pathlib import Path

import sentencepiece
import torch
from safetensors.torch import save_file
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

FIXTURES = Path(__file__).parent.parent / "fixtures"
TEXT = (FIXTURES / "opticks.txt").read_text()
VOCABULARY = 500

torch.set_num_threads(1)
torch.set_grad_enabled(False)


def empty_folder(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def write_json(path, data, indent=2):
    path.parent.mkdir(exist_ok=True)
    separators = None if indent else (",", ":")
    path.write_text(json.dumps(data, indent=indent, separators=separators, ensure_ascii=False) + "\n")


def write_weights(folder, tensors, dtype):
    path = folder / "model.safetensors"
    save_file({name: (t.to(dtype) if t.is_floating_point() else t).clone() for name, t in tensors.items()}, path, {"format": "pt"})
    path.chmod(0o644)


def load_exactly(auto_class, folder):
    """Loads in float32, and fails if transformers had to invent a tensor."""
    model, report = auto_class.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True)
    assert not report["missing_keys"] and not report["mismatched_keys"], report
    return model.eval()


def rounded(values):
    return [float(f"{value:.6g}") for value in torch.as_tensor(values).flatten().tolist()]


def randomise(model):
    """Queries and keys are large, so that attention is far from uniform. What every token shares (biases and type
    embeddings) is small enough not to drown the input."""
    for name, parameter in model.named_parameters():
        path, _, kind = name.rpartition(".")
        module = model.get_submodule(path)
        if kind.endswith("bias"):
            parameter.normal_(0, 0.05)
        elif "Norm" in type(module).__name__:
            parameter.uniform_(0.6, 1.4)
            if type(module).__name__.startswith("Gemma"):
                parameter.sub_(1)
        elif isinstance(module, torch.nn.Embedding) or parameter.dim() < 2:
            parameter.normal_(0, 0.1 if "token_type" in name else 0.25)
        else:
            gain = 1.5 if path.endswith(("query", "key", "q_lin", "k_lin", "q_proj", "k_proj")) else 0.9
            if path in ("classifier", "classifier.out_proj", "qa_outputs", "lm_head"):
                gain = 3
            parameter.normal_(0, gain / parameter[0].numel() ** 0.5)


def byte_level(pre_tokenizer, first_tokens=(), size=VOCABULARY):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizer
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    core.train_from_iterator([TEXT], trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, special_tokens=list(first_tokens)))
    return core


def write_vocab_and_merges(folder, core):
    model = json.loads(core.to_str())["model"]
    write_json(folder / "vocab.json", model["vocab"], None)
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(" ".join(pair) + "\n" for pair in model["merges"]))


def unigram(text, **options):
    """A SentencePiece model. The whole NFKC table is 237 KB, so its normaliser has only Latin letters, ligatures,
    full-width forms and spaces."""
    rules = {"\t": " ", "\n": " ", "\r": " "}
    for code in [*range(0xA0, 0x180), *range(0x2000, 0x2030), *range(0xFB00, 0xFB07), *range(0xFF01, 0xFF5F)]:
        for form in chr(code), unicodedata.normalize("NFD", chr(code)):
            if form != unicodedata.normalize("NFKC", form):
                rules[form] = unicodedata.normalize("NFKC", form)
    written = io.BytesIO()
    with tempfile.NamedTemporaryFile("w") as table:
        for rule in rules.items():
            print(*(" ".join(f"{ord(letter):X}" for letter in side) for side in rule), sep="\t", file=table, flush=True)
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*text.splitlines(), "größe café naïve?"]), model_writer=written, vocab_size=VOCABULARY,
            character_coverage=1.0, normalization_rule_tsv=table.name, num_threads=1, minloglevel=2, **options,
        )
    return ModelProto.FromString(written.getvalue())
