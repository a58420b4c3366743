"""facebook/detr-resnet-50, exported as its users would, against its own processor and post-processing."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image

from edgepacb.frames import FrameSpec
from edgepacb_server.models import load_model
from tests.server.models.graphs import repacked

pytestmark = pytest.mark.fleet

ENVIRONMENT = Path(__file__).parents[2] / ".venv-detr" / "bin"
MODEL = "facebook/detr-resnet-50"
REFERENCE = """
import sys, numpy, torch, transformers
processor = transformers.DetrImageProcessor.from_pretrained(sys.argv[1])
network = transformers.DetrForObjectDetection.from_pretrained(sys.argv[1]).eval()
for path in sys.argv[2:]:
    image = numpy.load(path)
    with torch.inference_mode():
        outputs = network(**processor(images=image, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, threshold=0, target_sizes=[image.shape[:2]])
    numpy.savez(path.removesuffix(".npy"), **{name: tensor.numpy() for name, tensor in found.items()})
"""


def run(program, *arguments):
    if not (ENVIRONMENT / program).exists():
        pytest.fail("DETR's exporter is not installed; run `make test-fleet`")
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    subprocess.run([ENVIRONMENT / program, *arguments], env=environment, check=True)


def test_candidates_are_those_of_its_own_post_processing(tmp_path):
    with Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)) as photo:
        portrait = np.array(photo)
    # The first is enlarged to a shorter side of 800, and the second to a longer side of 1,333.
    images = {"portrait": portrait, "wide": np.hstack([portrait[::2, ::2], portrait[::2, ::-2], portrait[::2, ::2]])}
    for name, image in images.items():
        np.save(tmp_path / f"{name}.npy", image)
    run("optimum-cli", "export", "onnx", "--model", MODEL, tmp_path / "export")
    run("python", "-c", REFERENCE, MODEL, *(tmp_path / f"{name}.npy" for name in images))

    model = repacked(load_model(tmp_path / "export" / "model.onnx"))
    assert (model.head.name, model.head.classes, model.head.nms_iou) == ("detr", 91, None)
    for name, image in images.items():
        assert model.spec_for(FrameSpec.of(image)).shape == image.shape
        (found,) = model.candidates(image[None], 0)
        assert "person" in {model.class_names[column] for column in found.columns[found.scores > 0.9]}
        with np.load(tmp_path / f"{name}.npz") as own:
            # Boxes are paired by place, since rounding may reorder those of nearly equal scores.
            pairs = np.abs(found.boxes[:, None] - own["boxes"]).max(axis=2).argmin(axis=1)
            assert sorted(pairs) == list(range(100))
            np.testing.assert_allclose(found.boxes, own["boxes"][pairs], atol=0.1)
            np.testing.assert_allclose(found.scores, own["scores"][pairs], atol=1e-3)
            np.testing.assert_array_equal(found.columns, own["labels"][pairs])
