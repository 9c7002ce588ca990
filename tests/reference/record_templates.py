"""Records the ids that transformers gives ordinary chats, under each template in a folder.

    pip install transformers jinja2
    python tests/reference/record_templates.py [FOLDER]
"""

import json
import sys
from pathlib import Path

import jinja2
import transformers as hf

FIXTURES = Path(__file__).parent.parent / "fixtures"
folder = Path(sys.argv[1]) if len(sys.argv) > 1 else FIXTURES / "templates"
tokenizer = hf.PreTrainedTokenizerFast.from_pretrained(FIXTURES / "models" / "qwen3")

properties = dict(
    city=dict(type="string", description="Größe <b> & 'x'"),
    days=dict(enum=[1, 2.5, None]),
    unit=dict(anyOf=[dict(type="string"), dict(type="null")], default=None),
    hours=dict(type="array", items=dict(type="integer")),
    extra=dict(type="object", additionalProperties=False),
)
parameters = dict(type="object", properties=properties, required=[])
tools = [dict(type="function", function=dict(name="weather", description="The forecast", parameters=parameters))]
arguments = dict(city="Zürich", days=2.0, station=12345678901234567890, wind=True, unit=None)
call = dict(id="abcdef123", type="function", function=dict(name="weather", arguments=arguments))
system, user = dict(role="system", content="Be brief."), dict(role="user", content="Is it wet?")
answer, again = dict(role="assistant", content="It is dry."), dict(role="user", content=" And tomorrow?\n")
called = [dict(role="assistant", content="", tool_calls=[call]), dict(role="tool", content="clear sky", tool_call_id="abcdef123")]
chats = dict(
    question=dict(messages=[user]),
    system=dict(messages=[system, user]),
    turns=dict(messages=[system, user, answer, again]),
    tools=dict(messages=[system, user], tools=tools),
    result=dict(messages=[user, *called], tools=tools),
    later=dict(messages=[system, user, *called, answer, again], tools=tools),
)


def ids_of(template, messages, tools=None):
    """None where the template refuses the chat or drops some of it, since Ringlet then differs on purpose."""
    options = dict(tools=tools, chat_template=template, add_generation_prompt=True, enable_thinking=False, bos_token="")
    try:
        text = tokenizer.apply_chat_template(messages, tokenize=False, **options)
    except (jinja2.TemplateError, TypeError, RecursionError):
        return None
    wanted = [message["content"].strip() for message in messages] + (["The forecast"] if tools else [])
    return tokenizer.apply_chat_template(messages, **options)["input_ids"] if all(each in text for each in wanted) else None


ids = {
    path.name: {name: found for name, chat in chats.items() if (found := ids_of(path.read_text(), **chat))}
    for path in sorted(folder.glob("*.jinja"))
}
call["function"]["arguments"] = json.dumps(arguments, ensure_ascii=False)
text = json.dumps(dict(chats=chats, ids=ids), ensure_ascii=False, separators=(",", ":"))
(folder / "reference.json").write_text(text + "\n")
