"""Records the ids that transformers gives a chat with tools, under each template in a folder.

    pip install transformers jinja2
    python tests/reference/record_templates.py [FOLDER]
"""

import json
import sys
from pathlib import Path

import transformers as hf

FIXTURES = Path(__file__).parent.parent / "fixtures"
folder = Path(sys.argv[1]) if len(sys.argv) > 1 else FIXTURES / "templates"
tokenizer = hf.PreTrainedTokenizerFast.from_pretrained(FIXTURES / "models" / "qwen3")

parameters = dict(type="object", properties=dict(city=dict(type="string", description="Größe <b> & 'x'"), days=dict(enum=[1, 2.5, None])), required=[])
tools = [dict(type="function", function=dict(name="weather", description="The forecast", parameters=parameters))]
call = dict(id="abcdef123", type="function", function=dict(name="weather", arguments=dict(city="Zürich", days=2)))
messages = [
    dict(role="user", content="Weather?"),
    dict(role="assistant", content="", tool_calls=[call]),
    dict(role="tool", content='{"sky": "clear"}', tool_call_id="abcdef123"),
]
ids = {
    path.name: tokenizer.apply_chat_template(
        messages, tools=tools, chat_template=path.read_text(), add_generation_prompt=True, enable_thinking=False
    )["input_ids"]
    for path in sorted(folder.glob("*.jinja"))
}
(folder / "reference.json").write_text(json.dumps(dict(tools=tools, messages=messages, ids=ids), ensure_ascii=False) + "\n")
