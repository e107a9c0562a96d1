"""Chat templates: where they are kept, what they may use, and what they may not do."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import interp
from interp.tools.generation import sandbox
from interp.tools.generation.chat_template import ChatTemplate, read_chat_template
from interp.tools.generation.files import ModelFiles
from tests.generation.decoders import parrot_folder, write_json

MESSAGES = [{"role": "user", "content": "<é>"}, {"role": "assistant", "content": "b"}]
ECHO = "{{ messages[0].content }}"
ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"


def render(source):
    return ChatTemplate("t.jinja", source, {}).render(MESSAGES, str)


def say(template, text):
    return template.render([{"role": "user", "content": text}], str)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ messages[0] | tojson }}", '{"role": "user", "content": "<é>"}'),
        ("{{ [1] | tojson(indent=1) }}", "[\n 1\n]"),
        ("{% for m in messages %}{{ m.role }}{% break %}{% endfor %}", "user"),
        ("a{% generation %}{{ messages[1].content }}{% endgeneration %}", "ab"),
        ("  {% if add_generation_prompt %}\nx\n  {% endif %}\n", "x\n"),
        ("{{ tools is none }} {{ unknown is defined }}", "True False"),
        ("{% set n = namespace(a=1) %}{% set n.a = 'b c'.split()[1] %}{{ n.a }}", "c"),
    ],
)
def test_what_templates_expect(source, expected):
    assert render(source) == expected


def test_a_template_knows_the_date():
    assert time.localtime().tm_year - int(render("{{ strftime_now('%Y') }}")) in (0, 1)


def test_a_template_may_refuse_the_messages():
    with pytest.raises(interp.InputError, match=r"refuses the messages: no system\\x1b"):
        render("{{ raise_exception('no system\x1b') }}")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a\n{% if %}", "line 2: Expected an expression"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception.__globals__.os }}", "unsafe"),
        ("{{ ('{0.__globals__.os}' | attr('format'))(strftime_now) }}", "unsafe"),
        ("{{ messages.pop() }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{% for a in range(99999) %}{{ 'a' * 99999 }}{% endfor %}", "writes more than"),
    ],
)
def test_what_a_template_may_not_do(source, message):
    with pytest.raises(interp.ModelError, match=rf"t\.jinja: the chat template fails: .*{message}"):
        render(source)


@pytest.mark.skipif(sys.platform != "linux", reason="others do not limit a process's memory")
def test_memory_is_bounded():
    with pytest.raises(interp.ModelError, match="more than 512 MiB"):
        render("{{ 'a'.ljust(600000000 + messages | length) | length }}")


@pytest.mark.parametrize("work", [ENDLESS, "{{ 9 ** (messages | length * 9**9) }}"])
def test_time_is_bounded_and_the_next_call_is_served(monkeypatch, work):
    source = f"{{% if messages[0].content == 'work' %}}{work}{{% endif %}}{ECHO}"
    template = ChatTemplate("t.jinja", source, {})
    with monkeypatch.context() as patch, pytest.raises(interp.ModelError, match=r"within 0\.2 s"):
        sandbox._idle.clear()
        patch.setattr(sandbox, "_SECONDS", 0.2)
        say(template, "work")
    assert say(template, "a") == "a"


def test_one_process_serves_all_calls_until_it_is_dropped():
    template = ChatTemplate("t.jinja", ECHO, {})
    say(template, "a")
    process = sandbox._idle[0]._process
    assert say(template, "b" * 2_000_000) == "b" * 2_000_000
    assert sandbox._idle[0]._process is process
    sandbox._idle.clear()
    assert process.returncode is not None


def test_threads_and_forked_children_get_their_own_answers():
    template, texts = ChatTemplate("t.jinja", ECHO, {}), list("abcdefgh")
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda text: say(template, text), texts)) == texts
    process = sandbox._idle[0]._process
    if not (child := os.fork()):
        try:
            os._exit(say(template, "child") != "child")
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert say(template, "parent") == "parent"
    assert sandbox._idle[0]._process is process


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("chat_template.jinja", "{{ bos_token }}\r\n{{ eos_token }}\r\n"),
        ("chat_template.json", {"chat_template": "{{ bos_token }}\n{{ eos_token }}"}),
        ("tokenizer_config.json", {"chat_template": "{{ bos_token }}\n{{ eos_token }}"}),
        (
            "tokenizer_config.json",
            {
                "chat_template": [
                    {"name": "tool_use", "template": "wrong"},
                    {"name": "default", "template": "{{ bos_token }}\n{{ eos_token }}"},
                ]
            },
        ),
    ],
)
def test_each_place_of_a_template(tmp_path, name, content):
    write_json(tmp_path / "special_tokens_map.json", {"bos_token": {"content": "B"}})
    write_json(tmp_path / "tokenizer_config.json", {"eos_token": "E", "chat_template": "wrong"})
    if isinstance(content, str):
        (tmp_path / name).write_bytes(content.encode("utf-8-sig"))
    else:
        write_json(tmp_path / name, content | {"eos_token": "E"})
    assert say(read_chat_template(ModelFiles("m", "", [tmp_path])), "") == "B\nE"


@pytest.mark.parametrize(
    ("template", "message"),
    [(None, "has no chat template"), ([{"name": "rag"}], '"default"'), (3, "must be a string")],
)
def test_messages_need_a_template_and_a_string_does_not(tmp_path, template, message):
    generator = interp.Generator(parrot_folder(tmp_path, template=template))
    assert "".join(generator.text("a")) == "Hi!"
    with pytest.raises(interp.Error, match=message):
        generator.text(MESSAGES)
