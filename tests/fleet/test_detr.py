"""facebook/detr-resnet-50, exported as its users would, against its own processor and post-processing."""

import json
import os
import subprocess
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image

from edgepacb.frames import FrameSpec
from edgepacb_server import evaluate
from edgepacb_server.models import load_model
from tests.processes import Process, Serve, stream
from tests.server.models.graphs import repacked

pytestmark = pytest.mark.fleet

ENVIRONMENT = Path(__file__).parents[2] / ".venv-detr" / "bin"
MODEL = "facebook/detr-resnet-50"
REFERENCE = """
import json, sys, numpy, torch, transformers
processor = transformers.DetrImageProcessor.from_pretrained(sys.argv[1], **json.loads(sys.argv[2]))
network = transformers.DetrForObjectDetection.from_pretrained(sys.argv[1]).eval()
for path in sys.argv[3:]:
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


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    run("optimum-cli", "export", "onnx", "--model", MODEL, folder)
    return folder / "model.onnx"


def photograph():
    with Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)) as photo:
        return np.array(photo)


def test_candidates_are_those_of_its_own_post_processing(export, tmp_path):
    portrait = photograph()
    # The first is enlarged to a shorter side of 800, and the second to a longer side of 1,333.
    images = {"portrait": portrait, "wide": np.hstack([portrait[::2, ::2], portrait[::2, ::-2], portrait[::2, ::2]])}
    for name, image in images.items():
        np.save(tmp_path / f"{name}.npy", image)
    run("python", "-c", REFERENCE, MODEL, "{}", *(tmp_path / f"{name}.npy" for name in images))

    model = repacked(load_model(export))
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


def test_it_calibrates_and_serves_with_no_wrapper(export, tmp_path):
    """A small size and a large η keep the calls few."""
    portrait, corners = photograph(), np.random.default_rng(0).integers(150, size=(34, 2))
    frames = np.array([portrait[top : top + 450, left : left + 360] for top, left in corners])
    np.save(tmp_path / "sample.npy", frames[:30])
    np.save(tmp_path / "live.npy", frames[30:])
    bundle, options = tmp_path / "bundle", ("--shape", "160,128,3", "--eta", 0.4)
    with Process("calibrate", export, tmp_path / "sample.npy", *options, "-o", bundle) as calibration:
        assert calibration.wait(900) == 0, calibration.log
    with Serve(bundle, "--slack", "off") as server:
        results = stream(tmp_path / "live.npy", server.url)
    expected = evaluate(bundle, frames[30:])
    assert [each["detections"] for each in results] == json.loads(json.dumps(expected.answers, default=asdict))
    assert expected.mean_code_length < 160 * 128  # a third of the raw bytes, which no exact frame reaches

    paths = [tmp_path / f"{number}.npy" for number in range(len(results))]
    for path, frame in zip(paths, frames[30:], strict=True):
        np.save(path, frame)
    run("python", "-c", REFERENCE, MODEL, json.dumps({"size": {"height": 160, "width": 128}}), *paths)
    for path, found in zip(paths, expected.original_answers, strict=True):
        assert "person" in {each.class_name for each in found}
        with np.load(path.with_suffix(".npz")) as own:
            best = np.argsort(-own["scores"])[: np.sum(own["scores"] >= 0.5)]
            assert [each.label for each in found] == own["labels"][best].tolist()
            np.testing.assert_allclose([each.score for each in found], own["scores"][best], atol=2e-3)
            within = own["boxes"][best].clip(0, (360, 450) * 2)
            np.testing.assert_allclose([each.box for each in found], within, atol=0.2)
