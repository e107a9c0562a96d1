"""Stream a language model's answer to a prompt.

    python examples/generate_text.py FOLDER "What is the capital of France?"

FOLDER holds an ONNX decoder with its config and tokenizer, or is `hf://owner/repo`. A model with no
chat template continues the prompt. It needs the extra `generate`: see docs/generation.md.
"""

import sys

import interp

if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    generator, text = interp.Generator(sys.argv[1]), sys.argv[2]
    prompt = [{"role": "user", "content": text}] if generator.has_chat_template else text
    for piece in generator.text(prompt, max_tokens=100, temperature=0):
        print(piece, end="", flush=True)
    print()
