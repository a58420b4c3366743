import argparse
import json
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from edgepacb.cli import main
from edgepacb_server.bundle import Bundle
from edgepacb_server.commands.options import add_goal_arguments, cold_start
from tests import toy

HOSTILE = '<img src=x onerror="alert(1)">'


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds frames.npy, and gives its status and its output."""
    monkeypatch.chdir(tmp_path)
    np.save("frames.npy", toy.frames(200, seed=0))
    return lambda line: (main(line.split()), capsys.readouterr())


def test_calibrate_and_evaluate_print_json_alone(run):
    status, output = run("calibrate tests.toy:model frames.npy --eta 5% --protect 1=0.1 -o b --json")
    certificate = json.loads(output.out)
    assert status == 0
    assert certificate.keys() >= {"eta", "delta", "bound", "method", "frames", "flips", "mean_code_length"}
    assert (certificate["eta"], certificate["id"]) == (0.05, Bundle.load("b").id)
    totals = json.loads(run("evaluate b frames.npy --json")[1].out)
    assert totals.keys() >= {"flips", "mean_code_length", "mean_rounds"}
    assert totals["frames"] == 200 > totals["protected"][0]["frames"] > 0


def test_evaluate_says_when_flips_are_beyond_chance(run, toy_bundle):
    np.save("shifted.npy", toy.frames(100, seed=0, fragile=1))
    assert "beyond chance" in run(f"evaluate {toy_bundle} shifted.npy")[1].out
    assert "beyond chance" not in run(f"evaluate {toy_bundle} frames.npy")[1].out


@pytest.mark.parametrize(
    ("options", "status", "complaint"),
    [
        ("--eta 0.001 -o b", 1, "at least 2,995 frames"),
        ("--eta 0.1", 2, "with -o"),
        ("--eta 0.1 -o frames.npy", 2, "would destroy"),
        ("--eta 0.1 -o b --report b", 2, "would destroy"),
        ("--eta 0.1 -o missing/b", 1, "a folder that exists"),
        ("--eta 0.1 -o b --protect fire=0.1", 2, "no class"),
        ("--eta 0.1 -o b --protect 1=0.1 --protect 1=0.2", 2, "twice"),
        ("--eta 0.1 -o b --class-names none.txt", 1, "cannot read none.txt"),
    ],
)
def test_a_refusal_writes_nothing(run, tmp_path, options, status, complaint):
    outcome, output = run(f"calibrate tests.toy:model frames.npy {options}")
    assert (outcome, output.out) == (status, "")
    assert complaint in output.err
    assert [path.name for path in tmp_path.iterdir()] == ["frames.npy"]


def test_no_output_replaces_another_kind_of_file(run, tmp_path):
    run("keygen site")
    key = (tmp_path / "site.key").read_bytes()
    for outputs in ("-o site.key", "-o b --report site.key"):
        assert run(f"calibrate tests.toy:model frames.npy --eta 0.1 {outputs}")[0] == 2
    assert (tmp_path / "site.key").read_bytes() == key


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


def test_the_report_stands_alone_and_keeps_users_text_as_text(run, tmp_path):
    (tmp_path / "names.txt").write_text(f"{HOSTILE}\r\nright\r\n\r\n", encoding="utf-16")
    (tmp_path / "images").mkdir()
    for number, frame in enumerate(toy.frames(120, seed=0)):
        Image.fromarray(frame).save(tmp_path / "images" / f"{HOSTILE}{number}.png")
    status, output = run("calibrate tests.toy:model images --eta 0.2 --class-names names.txt -o b --report r.html")
    page = Page(tmp_path / "r.html")
    assert status == 0
    assert output.out.splitlines()[0] in page.text
    assert page.text.count(".png") == Bundle.load("b").certificate.flips > 0
    assert HOSTILE in page.text
    assert [(tmp_path / name).stat().st_mode & 0o077 for name in ("b", "r.html")] == [0, 0]
    assert "JPEG without its header" in page.text
    assert not any(tag == "script" or {"href", "onerror"} & attributes.keys() for tag, attributes in page.tags)
    assert all(attributes["src"].startswith("data:") for tag, attributes in page.tags if tag == "img")


def test_the_report_draws_whole_windows_and_their_spectra(run, tmp_path):
    windows = np.zeros((60, 2000), np.float32)
    windows[:, -1] = np.random.default_rng(0).normal(0, 9, 60)
    np.save("windows.npy", windows)
    assert run(f"calibrate {__name__}:last_sample windows.npy --tolerance 1 --eta 0.1 -o b --report r.html")[0] == 0
    page = Page(tmp_path / "r.html")
    first = next(at for at, (_, attributes) in enumerate(page.tags) if attributes.get("class") == "frame traces")
    heights = [point.split(",")[1] for point in page.tags[first + 1][1]["points"].split()]
    assert len(set(heights[:-2])) == 1 < len(set(heights[-2:]))
    assert page.tags[first + 2][1]["class"] == "frame spectra"
    assert "JPEG is left out" in page.text


def last_sample(windows):
    return windows[:, -1]


def test_the_report_draws_and_counts_boxes(run, tmp_path):
    assert run("calibrate tests.toy:detector frames.npy --min-score 0.5 --eta 0.3 -o b --report r.html")[0] == 0
    page, flips = Page(tmp_path / "r.html"), Bundle.load("b").certificate.flips
    assert ("rect", {"x": "4.0", "y": "0.0", "width": "4.0", "height": "4.0"}) in page.tags
    table = page.text.rpartition("invented")[2].partition("Losses by class")[0].split()
    assert sum(map(int, table[2::4] + table[3::4])) >= flips > 0
    assert sum(attributes.get("class") == "wrong" for _, attributes in page.tags) >= min(flips, 24)


def test_a_cold_start_needs_no_data():
    parser = argparse.ArgumentParser()
    add_goal_arguments(parser)
    bundle = cold_start("tests.toy:model", parser.parse_args(["--eta", "0.02", "--shape", "8,8", "--protect", "1=0.1"]))
    assert (bundle.policy.ladder, bundle.certificate) == ((0.0,), None)
    assert (bundle.goal.eta, bundle.goal.protect) == (0.02, {1: 0.1})
