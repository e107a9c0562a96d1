"""Real Paddle as an oracle. This runs in Paddle's own environment, and imports nothing of ours.

paddle_oracle.py export FOLDER           writes each model family to FOLDER/FAMILY/model.*
paddle_oracle.py infer JOBS              runs each [prefix, in.npz, out.npz] of a JSON list
"""

import json
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import inference, nn
from paddle.vision import models

IMAGES = [None, 3, None, None]


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(32, 64, num_layers=2, direction="bidirect")

    def forward(self, x):
        return self.lstm(x)


FAMILIES = {
    "resnet18": (models.resnet18, IMAGES),
    "mobilenet_v2": (models.mobilenet_v2, IMAGES),
    "mobilenet_v3_small": (models.mobilenet_v3_small, IMAGES),
    "shufflenet_v2_x0_25": (models.shufflenet_v2_x0_25, [None, 3, 224, 224]),  # It reshapes.
    "squeezenet1_1": (models.squeezenet1_1, IMAGES),
    "densenet121": (models.densenet121, IMAGES),
    "transformer": (
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 128), 3),
        [None, None, 32],
    ),
    "lstm": (Recurrent, [None, None, 32]),
}


def export(folder):
    for name, (make, shape) in FAMILIES.items():
        paddle.seed(0)
        network = make()
        if len(shape) == 4:
            calibrate(network)
        network.eval()
        specification = paddle.static.InputSpec(shape, "float32", "x")
        paddle.jit.save(network, f"{folder}/{name}/model", input_spec=[specification])


def calibrate(network):
    """Untrained statistics make the outputs vanish or overflow, so one batch sets them."""
    for layer in network.sublayers():
        if hasattr(layer, "_momentum"):
            layer._momentum = 0.0
    with paddle.no_grad():
        network(paddle.randn([4, 3, 96, 96]))


def infer(jobs):
    for prefix, source, target in json.loads(jobs):
        program = next(p for s in ("json", "pdmodel") if (p := Path(f"{prefix}.{s}")).exists())
        config = inference.Config(str(program), f"{prefix}.pdiparams")
        config.disable_mkldnn()
        config.disable_glog_info()
        predictor = inference.create_predictor(config)
        for name, array in np.load(source).items():
            predictor.get_input_handle(name).copy_from_cpu(array)
        predictor.run()
        names = predictor.get_output_names()
        np.savez(target, *(predictor.get_output_handle(name).copy_to_cpu() for name in names))


if __name__ == "__main__":
    {"export": export, "infer": infer}[sys.argv[1]](sys.argv[2])
