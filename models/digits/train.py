"""Train the bundled classifier and write it and its sample: `python -m models.digits.train`.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak, from the UCI Machine Learning Repository.
"""

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

from models.digits import MODEL, SAMPLE, SAMPLE_DIGIT

EPOCHS, BATCH = 30, 64
MAX_INK = 16


class Classifier(nn.Module):  # type: ignore[misc]
    """Images [batch, 8, 8] with values from 0 to 16, to the digit and each digit's probability."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
            *(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.3), nn.Linear(32 * 4 * 4, 10)),
        )

    def logits(self, image: Tensor) -> Tensor:
        return self.layers(image.unsqueeze(1) / MAX_INK)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.logits(image)
        return logits.argmax(dim=1), logits.softmax(dim=1)


def train(images: Tensor, labels: Tensor) -> Classifier:
    model = Classifier()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model.logits(images[rows]), labels[rows]).backward()
            optimizer.step()
        schedule.step()
    model.eval()
    return model


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    data = load_digits()
    parts = train_test_split(data.images.astype(np.float32), data.target, random_state=0)
    images, held_out, labels, answers = map(torch.from_numpy, parts)
    model = train(images, labels)
    correct = int((model(held_out)[0] == answers).sum())
    print(f"{correct} of {len(answers)} held-out images are classified correctly")

    sample = held_out[answers == SAMPLE_DIGIT][:1]
    np.save(SAMPLE, sample.numpy())
    torch.onnx.export(
        model,
        (sample,),
        MODEL,
        input_names=["image"],
        output_names=["digit", "probabilities"],
        dynamic_axes={name: {0: "batch"} for name in ("image", "digit", "probabilities")},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
