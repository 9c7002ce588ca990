"""Records what transformers' pipelines and sentence-transformers answer, as requests to Ringlet and their replies.

    pip install torch transformers sentence-transformers sentencepiece protobuf
    python tests/reference/record_tasks.py

transformers 5 has no question-answering pipeline, so run it again under transformers 4.57. Each run rewrites only the
models that its version is the oracle for. tasks-tiny.json is for fixtures/encoders, and tasks-real.json for the hub's.
"""

import base64
import json
from pathlib import Path

import numpy as np
import torch
import transformers as hf

FIXTURES = Path(__file__).parent.parent / "fixtures"
TEXT = (FIXTURES / "opticks.txt").read_text()
WORDS = TEXT[TEXT.index("By the Rays") :].split()
ACCENTS = "Größe 🦊 of a naïve Café, cafe\u0301 and ﬁne 光!"
QUESTION = "What is a Ray of Light?"
NEWS = "🦊 Dr. Wolfgang Schäuble of Siemens-Energy met Ada Lovelace in New York, 👩‍🔬 then flew to São Paulo."
FACTS = (
    "🗼 The Eiffel Tower was designed by Maurice Koechlin and finished in 1889. It stands on the Champ de Mars in Paris, "
    "and is 330 metres tall."
)
SENTENCES = [
    "The cat sits on the mat.", ACCENTS, "  Spaces round it,\tand a line break.\n", "Das Licht wird im Prisma gebrochen.",
    "光在棱镜中发生折射。", "",
]

torch.set_num_threads(1)


def words(count, start=0):
    return " ".join(WORDS[start : start + count])


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, (float, np.floating)):
        return float(f"{value:.6g}")
    return int(value) if isinstance(value, np.integer) else value


def asker(task, source):
    """`ask` records one request. `like` is what gives the same answer from the pipeline, where that differs."""
    run = hf.pipeline(task, model=source, device="cpu", dtype=torch.float32)

    def ask(inputs, like=None, **parameters):
        given, options = like or (inputs, parameters)
        if task == "text-classification":
            reply = run(given if isinstance(given, list) else [given], **dict(top_k=None) | options)
        elif task == "token-classification":
            reply = run(given, **dict(aggregation_strategy="simple") | options)
        else:
            reply = run(given, **options)
        return dict(path=f"/v1/tasks/{task}", body=dict(inputs=inputs, parameters=parameters), reply=plain(reply))

    return ask, run.tokenizer


def classify(source):
    ask, _ = asker("text-classification", source)
    pair = dict(text=QUESTION, text_pair=words(12))
    return [
        ask("I loved every minute of it."),
        ask(["A dull, dreary film.", ACCENTS], top_k=1),
        ask(pair, function_to_apply="none"),
        ask([pair, dict(text="Yes.", text_pair="No.")], function_to_apply="sigmoid"),
        ask(words(12), function_to_apply="softmax", top_k=2),
        ask(words(500), truncation=True),
        ask(dict(text=words(450), text_pair=words(20, 700)), truncation=True),
        ask(dict(text=words(301), text_pair=words(400, 700)), truncation=True),
    ]


def tag(source, long_text, stride):
    ask, _ = asker("token-classification", source)
    return [
        ask(NEWS),
        *(ask(NEWS, aggregation_strategy=strategy) for strategy in ["none", "first", "average", "max"]),
        ask([ACCENTS, "The Light passes."], ignore_labels=[]),
        ask(words(10), ignore_labels=["O", "PER"]),
        *(ask(long_text, stride=stride, aggregation_strategy=strategy) for strategy in ["simple", "max"]),
    ]


def answer(source, question, context, long_context):
    ask, tokenizer = asker("question-answering", source)
    short, long = dict(question=question, context=context), dict(question=question, context=long_context)
    wordy = dict(short, question=f"{question} {words(30)}")
    return [
        ask(short),
        ask(short, top_k=4),
        ask(short, top_k=3, align_to_words=False, max_answer_len=3),
        ask(long, top_k=3),
        ask(long, top_k=3, max_seq_len=64, doc_stride=9),
        ask(dict(question="Who won the cup?", context="It rains."), top_k=3, handle_impossible_answer=True),
        ask([short, dict(question="How tall is it?", context=context)]),
        # With a fast tokenizer the pipeline ignores max_question_len, so it is given the question already cut.
        ask(wordy, like=(short, {}), max_question_len=len(tokenizer.tokenize(question))),
    ]


def fill(source, *targets):
    ask, tokenizer = asker("fill-mask", source)
    mask = tokenizer.mask_token
    return [
        ask(f"The capital of France is {mask}."),
        ask(f"🦊 It isn't the {mask} of a naïve Café, is it?", top_k=2),
        ask(f"The {mask} passes through the {mask}.", top_k=2),
        ask([f"{mask} is bright.", f"Light is {mask}"], top_k=1),
        ask(f"The capital of France is {mask}.", targets=list(targets)),
    ]


def rerank(source):
    import sentence_transformers as st

    model = st.CrossEncoder(source, device="cpu", model_kwargs=dict(dtype=torch.float32))
    documents = ["A ray is the least part of light.", FACTS, ACCENTS, words(40), words(600), ""]

    def ask(query):
        scores = model.predict([(query, document) for document in documents], activation_fn=torch.nn.Sigmoid())
        reply = [dict(index=int(index), score=scores[index]) for index in np.argsort(-scores, kind="stable")]
        return dict(path="/rerank", body=dict(query=query, texts=documents), reply=plain(reply))

    return [ask(QUESTION), ask(words(350, 100))]


def embed(source):
    import sentence_transformers as st

    model = st.SentenceTransformer(source, device="cpu", model_kwargs=dict(dtype=torch.float32))
    texts = [*SENTENCES, words(60), words(600)]
    vectors = [base64.b64encode(model.encode(text).astype("<f4").tobytes()).decode() for text in texts]
    return [dict(path="/v1/embeddings", body=dict(input=texts, truncate=True), vectors=vectors)]


TINY = dict(
    distilbert_classify=classify,
    xlmr_classify=classify,
    bert_ner=lambda source: tag(source, f"{NEWS} {words(110)}", 16),
    distilbert_qa=lambda source: answer(source, QUESTION, f"{ACCENTS} {words(20)}", f"{ACCENTS} {words(200)}"),
    bert_mask=lambda source: fill(source, "light", "##s", "refrangibility"),
    roberta_mask=lambda source: fill(source, " Light", "Ġthe", "s"),
    bert_rerank=rerank,
    bert_embed=embed,
    qwen3_embed=embed,
)
REAL = {
    "sentence-transformers/all-MiniLM-L6-v2": embed,
    "cross-encoder/ms-marco-MiniLM-L6-v2": rerank,
    "sentence-transformers/distiluse-base-multilingual-cased-v2": embed,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": embed,
    "intfloat/e5-small-v2": embed,
    "dslim/bert-base-NER": lambda source: tag(source, f"{words(390)} {NEWS} {words(100, 390)} {FACTS}", 64),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": classify,
    "distilbert/distilbert-base-cased-distilled-squad": lambda source: answer(
        source, "Who designed the Eiffel Tower?", FACTS, f"{words(400)} {FACTS} {words(100, 400)}"
    ),
    "google-bert/bert-base-uncased": lambda source: fill(source, "paris", "lyon", "Marseillaise"),
    "FacebookAI/roberta-base": lambda source: fill(source, " Paris", "ĠLyon", " Marseillaise"),
    "FacebookAI/xlm-roberta-base": lambda source: fill(source, "Paris", "▁Lyon", "Marseillaise"),
}
ANSWERERS = ["distilbert_qa", "distilbert/distilbert-base-cased-distilled-squad"]

for file, models, source_of in [("tiny", TINY, lambda name: str(FIXTURES / "encoders" / name)), ("real", REAL, str)]:
    path = FIXTURES / f"tasks-{file}.json"
    recorded = json.loads(path.read_text()) if path.exists() else {}
    for name, record in models.items():
        if (name in ANSWERERS) == hf.__version__.startswith("4."):
            recorded[name] = dict(transformers=hf.__version__, cases=record(source_of(name)))
            path.write_text(json.dumps(recorded, separators=(",", ":"), ensure_ascii=False, sort_keys=True) + "\n")
