"""The viewer, in a real Chromium."""

import contextlib
import io
import re
import signal
import subprocess

import numpy as np
import pytest
from helpers import COMMAND, browser_page, free_port, needs_chromium, read_rows, refusal, wait_until
from PIL import Image
from playwright.sync_api import expect
from scipy_metrics import scipy_errors

from dreamtraj.viewer.stage import PREDICTED, SAMPLES

pytestmark = needs_chromium
expect.set_options(timeout=90_000)


@contextlib.contextmanager
def viewing(*flags):
    argv = [*COMMAND, "view", f"--port={free_port()}", *flags]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(re.search(r"http://[\d.:]+\d", line)[0] for line in server.stdout if line.startswith("Open"))
            assert address.startswith("http://127.0.0.1:")
            with browser_page(address, (900, 500)) as page:
                page.add_style_tag(content=".mantine-Notification-root {display: none}")  # Of software rendering.
                yield page
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


def where(page, colour):
    """The canvas's pixels (x, y) that are bright in the channels that this colour is, and dark in the others."""
    picture = Image.open(io.BytesIO(page.screenshot(clip=page.locator("canvas").first.bounding_box()))).convert("RGB")
    pixels, bright = np.asarray(picture, int), np.array(colour) > 128
    return np.argwhere(pixels[..., bright].min(-1) - pixels[..., ~bright].max(-1) > 50)[:, ::-1]


def type_in(page, label, text):
    page.get_by_text(label, exact=True).locator("xpath=following::*[self::input or self::textarea][1]").fill(text)
    page.wait_for_timeout(1000)  # Of changes faster than a person's, viser sends only the last.


def test_load_click_type_and_predict(tmp_path):
    # A mark off the centre both ways shows that a click lands on the pixel that is under it.
    photo = np.full((90, 120, 3), 90, np.uint8)
    photo[55:75, 80:100] = (0, 0, 255)
    Image.fromarray(photo).save(tmp_path / "photo.png")
    (tmp_path / "text.png").write_text("no image")
    with viewing() as page:
        status = page.locator("#status")
        expect(status).to_contain_text("Click the object")
        page.get_by_role("button", name="Predict").click()
        expect(status).to_contain_text("depth: given map")
        wait_until(lambda: len(where(page, PREDICTED)) > 30 and len(where(page, SAMPLES)) > 30, 30)

        page.locator("input[type=file]").set_input_files(tmp_path / "text.png")
        expect(status).to_contain_text("the file cannot be read as an image")
        page.locator("input[type=file]").set_input_files(tmp_path / "photo.png")
        expect(status).to_contain_text("Loaded an image of 120x90")
        wait_until(lambda: len(where(page, (0, 0, 255))) > 500 and not len(where(page, PREDICTED)), 30)
        page.locator("canvas").first.click(
            position=dict(zip("xy", where(page, (0, 0, 255)).mean(0), strict=True)), force=True
        )
        expect(status).to_contain_text("The object is at pixel")
        assert [int(x) for x in re.findall(r"\d+", status.inner_text())] == pytest.approx([89.5, 64.5], abs=2)

        type_in(page, "Instruction", "lift the <b>blue</b> cube")
        type_in(page, "Depth (m)", "0.6")
        type_in(page, "fx,fy,cx,cy", "150,150,60,45")
        page.get_by_role("button", name="Predict").click()
        expect(status).to_contain_text("object: given point")
        for text in ("lift the <b>blue</b> cube", " m and turns", "depth: given distance"):
            expect(status).to_contain_text(text)
        wait_until(lambda: len(where(page, PREDICTED)) > 10, 30)

        page.get_by_text("A click marks", exact=True).locator("xpath=following::input[1]").click()
        page.get_by_role("option", name="there: where it goes").click()
        page.wait_for_timeout(1000)
        spot = where(page, (0, 0, 255)).mean(0) - (100, 50)
        page.locator("canvas").first.click(position=dict(zip("xy", spot, strict=True)), force=True)
        expect(status).to_contain_text("The object is to end at pixel")
        there = status.inner_text().split()[-1].strip(".")
        page.get_by_role("button", name="Predict").click()
        expect(status).to_contain_text(re.compile(rf"gesture: from \d+,\d+ to {there}"))


@pytest.mark.filterwarnings("ignore:An input array is constant")
def test_browsing_a_run(run, clips):
    rows = read_rows(clips)
    true = np.array([np.load(row["poses"])[::4] for row in rows])
    errors = scipy_errors(np.load(run / "predictions.npz")["poses"].astype(float), true)["ade_cm"]
    with viewing(f"--run={run}", f"--clips={clips}") as page:
        status = page.locator("#status")
        expect(status).to_contain_text("12 of 24")
        page.get_by_role("button", name="Worse").click()
        expect(status).to_contain_text(f"{rows[np.argsort(errors)[12]]['id']}, 13 of 24")
        type_in(page, "Clip id", rows[errors.argmax()]["id"])
        for text in ("24 of 24", rows[errors.argmax()]["instruction"], f"ADE {errors.max():.2f} cm"):
            expect(status).to_contain_text(text)
        wait_until(lambda: len(where(page, PREDICTED)) > 10, 30)


def test_mistakes(run, clips):
    assert "--clips:" in refusal("view", f"--run={run}")
    assert "--clips goes with --run" in refusal("view", f"--clips={clips}")
    assert "--mask has no effect" in refusal("view", f"--run={run}", "--mask=m.png")
