"""Read one line of text from an image, with a PaddleOCR recognition model.

    python examples/read_text.py ch_PP-OCRv4_rec_infer/ ppocr_keys_v1.txt line.png

The folder holds the model's `inference.pdmodel` or `inference.json`, and the text file its
characters, one on each line. PaddleOCR publishes both. It needs the `images` extra.
"""

import sys
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image

import interp

HEIGHT = 48


def read(folder: str, characters: str, image_file: str) -> str:
    image = Image.open(image_file).convert("RGB")
    image = image.resize((max(image.width * HEIGHT // image.height, HEIGHT), HEIGHT))
    pixels = np.asarray(image, np.float32)[..., ::-1] / 127.5 - 1  # PaddleOCR expects BGR.

    model = interp.load(folder)
    (scores,) = model.run({model.inputs[0].name: pixels.transpose(2, 0, 1)[None]}).values()

    # Class 0 is a blank, and a character may span several steps.
    alphabet = ["", *Path(characters).read_text(encoding="utf-8").splitlines(), " "]
    return "".join(alphabet[index] for index, _ in groupby(scores[0].argmax(axis=-1))).strip()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    print(read(*sys.argv[1:]))
