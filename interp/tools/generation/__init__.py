"""Generating text with a decoder-only language model.

| module | its job |
|---|---|
| `files`, `config` | find the model and the files beside it, and read its settings |
| `signature` | say what each input and output of the graph is for |
| `decoder` | turn tokens into the next logits, on a stream that holds the KV cache |
| `sampling` | turn logits into a token |
| `tokenizer`, `stop_strings` | turn text into tokens, and tokens into text as they come |
| `vocabulary` | load as little of tokenizer.json as a prompt needs |
| `chat_template`, `sandbox`, `renderer` | turn messages into a prompt, in a process of its own |
| `generator` | `Generator`, which joins them |
"""
