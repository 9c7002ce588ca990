"""Records the ids that transformers gives ordinary chats, under each template in a folder and in its subfolders.

    pip install transformers jinja2
    python tests/reference/record_templates.py [FOLDER]
"""

import gzip
import json
import sys
from datetime import datetime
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
    items=dict(type="string"),
    extra=dict(type="object", additionalProperties=False),
)
parameters = dict(type="object", properties=properties, required=[])
tools = [dict(type="function", function=dict(name="weather", description="The forecast", parameters=parameters))]
arguments = dict(city="Zürich", days=2.0, station=12345678901234567890, wind=True, unit=None)
call = dict(id="abcdef123", type="function", function=dict(name="weather", arguments=arguments))
system, user = dict(role="system", content="Be brief."), dict(role="user", content="Is it wet?")
answer, again = dict(role="assistant", content="It is dry."), dict(role="user", content=" And tomorrow?\n")
called = [dict(role="assistant", content="", tool_calls=[call]), dict(role="tool", content="clear sky", tool_call_id="abcdef123")]
other = dict(id="abcdef456", type="function", function=dict(name="weather", arguments=dict(city="Bern", hours=[1, 2])))
both = [dict(called[0], tool_calls=[call, other]), called[1], dict(role="tool", content="fog", tool_call_id="abcdef456")]
reasoned = [dict(called[0], reasoning_content="Look it up."), called[1]]
concluded = dict(answer, content="  It is dry.", reasoning_content="No rain.")
chats = dict(
    question=dict(messages=[user]),
    system=dict(messages=[system, user]),
    turns=dict(messages=[system, user, answer, again]),
    tools=dict(messages=[system, user], tools=tools),
    result=dict(messages=[user, *called], tools=tools),
    results=dict(messages=[user, *both], tools=tools),
    history=dict(messages=[user, *called]),
    later=dict(messages=[system, user, *called, answer, again], tools=tools),
    reasoned=dict(messages=[user, *reasoned], tools=tools),
    concluded=dict(messages=[user, *reasoned, concluded, again], tools=tools),
    thoughts=dict(messages=[user, concluded, again]),
)
chats |= {f"{name}, thinking": dict(chat, thinking=True) for name, chat in chats.items()}


def as_wanted(template, messages, arguments_as_text):
    """The messages as the model's makers say to write them."""
    messages = json.loads(json.dumps(messages))
    kimi_ids = {}
    for message in messages:
        if "<|channel|>analysis" in template and "reasoning_content" in message:
            message["thinking"] = message.pop("reasoning_content")
        for index, each in enumerate(message.get("tool_calls", [])):
            if "<|tool_call_argument_begin|>" in template:
                each["id"] = kimi_ids.setdefault(each["id"], f"functions.weather:{index}")
            if arguments_as_text:
                each["function"]["arguments"] = json.dumps(each["function"]["arguments"], ensure_ascii=False)
        if message.get("tool_call_id") in kimi_ids:
            message["tool_call_id"] = kimi_ids[message["tool_call_id"]]
    return messages


def ids_of(template, messages, tools=None, thinking=False):
    """None where the template refuses the chat or drops some of it, since Ringlet then differs on purpose."""
    options = dict(tools=tools, chat_template=template, add_generation_prompt=True, bos_token="")
    options["enable_thinking" if "enable_thinking" in template else "thinking"] = thinking
    if thinking and "<|channel|>analysis" in template:
        options["reasoning_effort"] = "high"
    if tools and "xml_tools" in template:
        options["xml_tools"] = [tool["function"] for tool in tools]
    wanted = [message["content"].strip() for message in messages] + (["The forecast"] if tools else [])
    wanted += [each["function"]["arguments"]["city"] for message in messages for each in message.get("tool_calls", [])]
    for arguments_as_text in (False, True):
        given = as_wanted(template, messages, arguments_as_text)
        try:
            text = tokenizer.apply_chat_template(given, tokenize=False, **options)
        except (jinja2.TemplateError, TypeError, RecursionError):
            continue
        if all(each in text for each in wanted):
            return tokenizer.apply_chat_template(given, **options)["input_ids"]
    return None


ids = {
    path.relative_to(folder).as_posix(): {name: found for name, chat in chats.items() if (found := ids_of(path.read_text(), **chat))}
    for path in sorted(folder.rglob("*.jinja"))
}
for each in (call, other):
    each["function"]["arguments"] = json.dumps(each["function"]["arguments"], ensure_ascii=False)
text = json.dumps(dict(today=datetime.now().strftime("%Y-%m-%dT12:00"), chats=chats, ids=ids), ensure_ascii=False, separators=(",", ":"))
(folder / "reference.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
