import base64
import io
import json
import re
import signal
import subprocess

import layouts
import numpy as np
import pytest
from helpers import (
    ANSWER,
    COMMAND,
    browser_page,
    endpoint,
    needs_chromium,
    read_manifest,
    read_rows,
    refusal,
    succeed,
    wait_until,
    write_rows,
)
from numpy.testing import assert_allclose
from PIL import Image
from playwright.sync_api import expect

from dreamtraj_jax.data.annotation.review import Review
from dreamtraj_jax.data.annotation.server import review_app
from dreamtraj_jax.data.clips import load_clips
from dreamtraj_jax.data.errors import InputError

expect.set_options(timeout=90_000)


def test_drafts_fill_in_what_is_missing_and_say_where_they_come_from(clips, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not for this host")
    a, b, c, d = read_rows(clips)[:4]
    rows = [
        a | {"instruction": None, "Shelf": 3},
        b
        | {
            "instruction_source": "placeholder",
            "instruction": f"move the {b['object']}",
            "verb": "nudge",
            "corrected": ["verb"],
        },
        c | {"instruction_source": "placeholder"},  # Typed over by hand.
        d | {"instruction_source": "corrected"},
    ]
    argv = "annotate", f"--clips={write_rows(tmp_path, rows)}"
    with endpoint(f"Sure:\n```json\n{json.dumps(ANSWER)}\n```", "I cannot say.", json.dumps(ANSWER)) as (flags, asked):
        assert "did not answer with a JSON object" in refusal(*argv, *flags)
        monkeypatch.setenv("DREAMTRAJ_API_KEY", "key")
        assert "1 instructions were model-labelled" in succeed(*argv, *flags)
        now = read_manifest(tmp_path)
        assert now[0] == rows[0] | ANSWER | {
            "object": a["object"],
            "instruction_source": "model-labelled",
            "labelled_by": "seer",
        }
        assert (now[1]["instruction"], now[1]["verb"], now[2:]) == (ANSWER["instruction"], "nudge", rows[2:])
        succeed(*argv, *flags, "--redraft")
    now = read_manifest(tmp_path)
    assert (now[2]["original_instruction"], now[2]["instruction"], now[3]) == (
        c["instruction"],
        ANSWER["instruction"],
        rows[3],
    )
    assert [(path, key) for path, key, _ in asked] == [
        ("/v1/chat/completions", key) for key in (None, None, "Bearer key", "Bearer key")
    ]
    *pictures, question = asked[-1][2]["messages"][0]["content"]
    frames = [
        np.asarray(Image.open(io.BytesIO(base64.b64decode(p["image_url"]["url"].partition(",")[2])))) for p in pictures
    ]
    assert len(np.unique(frames, axis=0)) == 6
    assert c["instruction"] in question["text"]


def test_a_refusing_endpoint_stops_at_once(clips, tmp_path):
    with endpoint(401) as (flags, asked):
        assert "DREAMTRAJ_API_KEY" in refusal("annotate", f"--clips={clips}", f"--out={tmp_path}", "--redraft", *flags)
    assert len(asked) == 1
    assert [clip.image.resolve() for clip in load_clips(tmp_path)] == [
        clip.image.resolve() for clip in load_clips(clips)
    ]


def test_a_real_model_drafts_every_field(clips, tmp_path):
    manifest = write_rows(tmp_path, [read_rows(clips)[0] | {"instruction": None, "object": None, "video_end": 1}])
    succeed("annotate", f"--clips={manifest}", "--model=HuggingFaceTB/SmolVLM-256M-Instruct", "--noreview")
    (row,) = read_manifest(tmp_path)
    assert row["instruction_source"] == "model-labelled"
    assert "object" not in row["object"]
    assert all(re.search("[a-z]{2}", row[field].lower()) for field in ("object", "verb", "instruction"))


@pytest.fixture
def filmed(tmp_path):
    """Two clips whose camera moves."""
    made = list(layouts.shots(2))
    for scene, shot in enumerate(made):
        layouts.bop(tmp_path / "root", shot, scene)
    succeed(
        "import",
        "bop",
        f"--root={tmp_path}/root",
        f"--out={tmp_path}",
        "--fps=16",
        "--instruction=<img src=x onerror=alert(1)>",
    )
    return made[0]


def test_a_crop_moves_the_camera_frame_and_can_be_undone(filmed, tmp_path):
    review, before = Review(tmp_path / "clips.jsonl"), read_manifest(tmp_path)
    name = before[0]["id"]
    assert review.edit(name, {"crop": [0, 32]})["mask"] == before[0]["mask"]
    row = review.edit(name, {"crop": [10, 42]})
    assert_allclose(
        np.load(tmp_path / row["poses"]), np.linalg.inv(filmed.cameras[10]) @ filmed.world[10:43], atol=1e-9
    )
    assert np.abs(np.asarray(Image.open(tmp_path / row["image"]), int) - filmed.rgb[10]).mean() < 3
    assert (row["duration_s"], "mask" in row, "depth" in row) == (2.0, False, False)
    for crop in ([5, 5], [0, 49], [0.5, 9], "all"):
        with pytest.raises(InputError, match="crop: it must be"):
            review.edit(name, {"crop": crop})
    review.edit(name, {"crop": [0, 48]})
    assert read_manifest(tmp_path) == before


def test_the_server_answers_only_under_its_secret(filmed, tmp_path):
    client, name = review_app(tmp_path / "clips.jsonl", "secret").test_client(), read_manifest(tmp_path)[0]["id"]
    assert client.get("/clips").status_code == client.get("/guess/clips").status_code == 404
    for edit in ({"image": "/etc/passwd"}, {"instruction": " "}, {"review": "maybe"}, {"symmetry_axis": "1,1,0"}):
        assert client.post("/secret/clip", query_string={"id": name}, json=edit).status_code == 400


@needs_chromium
def test_the_page(filmed, tmp_path):
    def saved(index, field):
        return read_manifest(tmp_path)[index].get(field)

    with subprocess.Popen([*COMMAND, "annotate", f"--clips={tmp_path}"], stdout=subprocess.PIPE, text=True) as server:
        try:
            with browser_page(re.search(r"http://127\S+", server.stdout.readline())[0], (1300, 800)) as page:
                expect(page.get_by_label("Instruction")).to_have_value("<img src=x onerror=alert(1)>")
                assert page.locator("img").count() == 0
                expect(page.locator("#frame-text")).to_have_text(re.compile(r"frame [1-4]\d"))  # It plays.

                page.get_by_label("Frame", exact=True).fill("30")
                shown = page.evaluate("document.querySelector('canvas').toDataURL()").partition(",")[2]
                canvas = np.asarray(Image.open(io.BytesIO(base64.b64decode(shown))).convert("RGB"))
                path = np.argwhere((canvas == (255, 210, 31)).all(-1))[:, ::-1] * 128 / len(canvas) - 0.5
                points = (np.linalg.inv(filmed.cameras[30]) @ filmed.world)[:20, :3, 3] @ filmed.matrix.T
                assert np.linalg.norm(points[:, None, :2] / points[:, None, 2:] - path, axis=-1).min(1).max() < 1

                page.get_by_label("Instruction").fill("")
                page.get_by_label("Instruction").press_sequentially("raise a cube")
                page.get_by_label("Manner").fill("slowly")
                page.get_by_label("Symmetry").select_option("0,1,0")
                page.get_by_label("Crop from").fill("8")
                wait_until(lambda: saved(0, "video_start") == 8, 30)
                expect(page.locator("#origin")).to_contain_text("corrected")
                expect(page.locator("#crop-note")).to_contain_text("mask and depth no longer apply")
                page.screenshot(path=tmp_path / "page.png")
                page.get_by_role("button", name="Accept").click()
                expect(page.locator("#name")).to_contain_text("000001")
                page.keyboard.press("r")
                expect(page.locator("#progress")).to_have_text("2 of 2 reviewed")
                page.reload()
                expect(page.get_by_label("Instruction")).to_have_value("raise a cube")
                expect(page.get_by_label("Crop from")).to_have_value("8")
        finally:
            server.send_signal(signal.SIGKILL)  # Nothing waits to be saved.
    fields = "instruction_source", "corrected", "symmetry_axis", "review", "original_instruction"
    assert [saved(0, field) for field in fields] == [
        "corrected",
        ["instruction", "manner"],
        [0, 1, 0],
        "accepted",
        saved(1, "instruction"),
    ]
    assert [(clip.instruction, clip.duration_s) for clip in load_clips(tmp_path)] == [("raise a cube", 2.5)]
