"""The commands and code in the README and under docs/."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, read_json, read_manifest, read_rows, refusal, succeed

from dreamtraj_configs import get_config
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_launch.main import _COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}


def commands(page):
    blocks = "\n".join(re.findall(r"```sh\n(.*?)```", PAGES[page], re.DOTALL)).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(r"\bdreamtraj (.*)", blocks) if "…" not in line]


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", PAGES["extending.md"], re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DREAMTRAJ_PLUGINS", "plugins")
    return tmp_path / "plugins"


def test_every_command_has_real_flags_and_config_keys(plugins):
    lines = [line for page in PAGES for line in commands(page)]
    assert len(lines) > 40
    for name, *argv in lines:
        arguments = _COMMANDS[name].parse(argv)
        if arguments.inner:
            arguments = _COMMANDS[arguments.inner[0]].parse(arguments.inner[1:])
        if not name.startswith("train-"):
            named = arguments.config if "config" in arguments.given() else "pocket"
            get_config("pocket" if named.endswith(".json") else named, arguments.overrides)
    assert all(f"| `{name}" in PAGES["commands.md"] for name in _COMMANDS)


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            assert ((ROOT if page == "README.md" else ROOT / "docs") / target).exists(), (page, target)
            titles = re.findall(r"^#+ (.*)", PAGES.get(Path(target).name or page, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert not anchor or anchor in anchors, (page, target, anchor)


def test_a_researchers_own_data_from_a_spreadsheet_to_pytorch(clips, tmp_path, monkeypatch):
    """Pocket and a short schedule stand in for the paper's config, and a mask for the detector."""
    rows, hostile = read_rows(clips), '=1+1 <script>alert(1)</script> $(touch x); "lift" it'
    rows[0] |= {"instruction": hostile, "id": hostile}
    columns = ["id", "group", "instruction", "image", "mask", "poses", "fx", "fy", "cx", "cy"]
    (tmp_path / "my_clips").mkdir()
    with (tmp_path / "my_clips/clips.csv").open("w", encoding="utf-8-sig", newline="") as file:
        cells = [[str(row[name]).replace(".", "," if len(name) == 2 else ".") for name in columns] for row in rows]
        csv.writer(file, delimiter=";").writerows([["Kitchen study"], [], map(str.upper, columns), *cells, [""] * 10])
    shutil.copy(rows[1]["image"], tmp_path / "kitchen.jpg")
    monkeypatch.chdir(tmp_path)
    more = {"export": ["--config=pocket"], "crossval": QUICK, "train": QUICK, "predict": [f"--mask={rows[1]['mask']}"]}
    for line in commands("commands.md"):
        succeed(*line, *more.get(line[0], []))
    assert read_json(tmp_path / "run/metrics.json")["clips"] == 24
    assert len(read_json(tmp_path / "prediction/trajectory.json")["poses"]) == 13
    assert (tmp_path / "torch_model/model.safetensors").exists()
    assert "<script>" not in (tmp_path / "run/report.html").read_text()
    for table in (tmp_path / "run/tables").glob("*.csv"):
        assert not any(cell.startswith("=") for row in csv.reader(table.read_text().splitlines()) for cell in row)
    assert "'=1+1" in (tmp_path / "run/tables/clips.csv").read_text()


def test_a_backbone_a_corpus_and_a_metric_of_ones_own(plugins, clips, run, tmp_path, monkeypatch):
    (tmp_path / "clips").symlink_to(clips)
    (tmp_path / "run").symlink_to(run)
    export, _, evaluate = lines = commands("extending.md")
    said = [succeed(*line) for line in lines]
    assert load_records(tmp_path / "thumbnails")["hidden"].shape == (24, 13, 192)
    assert len(read_manifest(tmp_path / "imported")) >= 20
    tracks = np.array([np.load(row["poses"])[::4, :3, 3] for row in read_rows(clips)])
    furthest = 100 * np.linalg.norm(tracks - tracks[:, :1], axis=-1).max(1)
    static = read_json(tmp_path / "scores/metrics.json")["baselines"]["static"]
    assert static["own_worst_cm"] == pytest.approx(np.median(furthest), rel=1e-4)
    assert "worst_cm" in said[2] and "worst_cm" in (tmp_path / "scores/report.html").read_text()

    (plugins / "metrics/wrong.py").write_text("def measure(predicted, true): return 0.0")
    assert "wrong.py: measure must give a finite number for each" in refusal(*evaluate)
    (plugins / "backbones/thumbnail.py").write_text("changed = True")
    assert "weights_digest was" in refusal(*export)
    monkeypatch.delenv("DREAMTRAJ_PLUGINS")
    assert "DREAMTRAJ_PLUGINS must name a folder with backbones/thumbnail.py" in refusal(*export)
