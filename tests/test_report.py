"""The report and the video."""

import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from conftest import SMALL_TABLE, make_shield, refusal, shield
from PIL import Image


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.labels = [
            each.text
            for source in self.sources
            for each in ElementTree.fromstring(base64.b64decode(source.partition(",")[2])).findall(".//{*}text")
        ]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += f"{data}|"


def test_the_report_is_one_offline_page_with_every_part(tmp_path):
    shield("run", "cartpole", "--seconds", 0.2, "--record", tmp_path / "flight")
    shield("report", "cartpole", "--out", tmp_path / "a.html", "--episodes", 60, "--recording", tmp_path / "flight")
    page = Page(tmp_path / "a.html")
    assert len(page.sources) == 5 and all(source.startswith("data:image/svg+xml") for source in page.sources)
    assert "At most 1 in 5,000 episodes" in page.text and "|Threshold|0.07|" in page.text
    assert re.search(r"\|0\|[1-9]\d* of 60\|.*\|0\.07\|0 of 60\|", page.text, re.DOTALL)
    assert "decides otherwise in 0 ticks" in page.text and "the plant fails after" in page.text
    assert {"theta_dot", "overridden", "failure", "threshold", "every action passes"} <= set(page.labels)
    assert "already exists" in refusal("report", "cartpole", "--out", tmp_path / "a.html")


def test_names_stay_text_and_the_plants_code_is_run_only_when_given(tank, tmp_path):
    name, formula = "<script>a</script>", r"$\frac{ {{7*7}} 水$"
    tank.write_text(tank.read_text().replace("level", f"'{name}'").replace("inflow", f"'{formula}'"))
    make_shield(tank, tmp_path, *SMALL_TABLE)
    shield("report", tmp_path / "shield.onnx", "--out", tmp_path / "a.html", "--config", tank, "--episodes", 20)
    page = Page(tmp_path / "a.html")
    assert "script" not in page.tags and name in page.text and {name, formula} <= set(page.labels)
    tank.with_name("tank.py").write_text("raise SystemExit")
    shield("report", tmp_path / "shield.onnx", "--out", tmp_path / "b.html")
    assert "both need a simulator" in Page(tmp_path / "b.html").text


@pytest.mark.parametrize("name", ["corridor", "unstable-grid", pytest.param("pendulum", marks=pytest.mark.slow)])
def test_every_kind_of_shield_has_a_report(name, tmp_path):
    shield("report", name, "--out", tmp_path / "a.html", "--episodes", 5)
    assert "some actions pass" in Page(tmp_path / "a.html").labels


@pytest.mark.parametrize(("name", "height"), [("cartpole", 288), ("frozen-lake", 448)])
def test_the_video_shows_both_runs_and_an_environments_own_pictures(name, height, tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    options = "--episodes", 2, "--horizon", 12, "--controller", "random", "--video"
    shield("eval", name, *options, tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as film:
        assert film.size == (640, height) and film.n_frames > 6
        first = np.array(film.convert("L"))
        film.seek(film.n_frames - 1)
        assert all(half.any() for half in np.hsplit(first != np.array(film.convert("L")), 2))
    assert "already exists" in refusal("eval", name, *options, tmp_path / "a.gif")
    assert ".gif or an .mp4" in refusal("eval", name, *options, tmp_path / "a.avi")
