import contextlib
import http.server
import io
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from dreamtraj_launch.main import main


def overriding(settings):
    return " ".join(f"--config.{setting}" for setting in settings.split())


COMMAND = [sys.executable, "-m", "dreamtraj_launch"]
QUICK = ["--config.reader.width=16", "--config.reader.depth=1", "--config.train.batch=16", "--config.train.steps=150"]
BRIEF = " ".join([*QUICK, overriding("train.steps=20 train.optimizer=adamw crossval.folds=2")])
ONE_STEP = overriding("cascade.steps=1")
TINY_POCKET = overriding("compile=false bfloat16=false videos=2 vae_steps=1 shared_steps=1 expert_steps=1")
TINY_BRANCH = overriding(
    "examples.simulated=2 examples.frames=2 examples.frame_counts=2 branch.steps=1 machine.compile=false"
    " machine.bfloat16=false"
)
TINY_POLICY = overriding(
    "demonstrations.count=4 demonstrations.size=16 model.width=16 model.tokens=2 model.goal_frames=3"
    " model.encoder_layers=1 train.batch=3 train.observations=2 train.steps=200 train.optimizer=adamw train.rate=3e-3"
)
ANSWER = {"object": "block", "verb": "slide", "manner": "to the left", "instruction": "slide the block left"}
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")


def call(*argv):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(list(argv))
    return status, out.getvalue(), err.getvalue()


def succeed(*argv):
    status, out, err = call(*argv)
    assert status == 0, err
    return out


def refusal(*argv):
    """The one error message of a command that must fail."""
    status, _, err = call(*argv)
    assert status == 1
    assert err.count("error: ") == 1
    return err.partition("error: ")[2]


def crossval(records, out, *flags):
    return ["crossval", f"--records={records}", f"--out={out}", *QUICK, *flags]


def poses(run):
    return np.load(run / "predictions.npz")["poses"]


def wait_until(ready, seconds=180):
    deadline = time.monotonic() + seconds
    while not ready():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.005)


def kill_when(ready, *argv, number=signal.SIGKILL):
    """Starts a command, signals it as soon as `ready()`, and gives its status."""
    with subprocess.Popen([*COMMAND, *argv], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: process.poll() is not None or ready())
        assert process.poll() is None, "the command ended before it could be killed"
        process.send_signal(number)
    return process.returncode


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def browser_page(address, size):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        options = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=options)
        page = browser.new_page(viewport={"width": size[0], "height": size[1]})
        page.set_default_timeout(30_000)
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())  # It must work offline.
        page.goto(address)
        yield page


@contextlib.contextmanager
def endpoint(*replies):
    """A stand-in for a model's server, on this machine. It gives the replies in turn, then repeats the last."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(
                (
                    self.path,
                    self.headers["Authorization"],
                    json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
                )
            )
            reply = replies[min(len(asked), len(replies)) - 1]
            self.send_response(reply if isinstance(reply, int) else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": reply}}]}).encode())

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield [f"--endpoint=http://127.0.0.1:{server.server_port}/v1", "--model=seer", "--noreview"], asked
        server.shutdown()


def read_manifest(folder):
    return [json.loads(line) for line in (folder / "clips.jsonl").read_text().splitlines()]


def read_rows(clips):
    """A folder's manifest, with absolute paths so that the rows can be saved anywhere."""
    rows = read_manifest(clips)
    return [row | {key: str(clips / row[key]) for key in ("image", "mask", "depth", "poses", "video")} for row in rows]


def one_a_group(clips, count=8):
    """As few rows as a probe takes."""
    return list({row["group"]: row for row in read_rows(clips)}.values())[:count]


def write_rows(folder, rows):
    (folder / "clips.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "clips.jsonl"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


def read_json(path):
    return json.loads(path.read_text())


def random_poses(seed, clips, length=13):
    """Smooth tracks in front of the camera, (clips, length, 4, 4)."""
    rng = np.random.default_rng(seed)
    poses = np.tile(np.eye(4), (clips, length, 1, 1))
    turns = Rotation.from_rotvec(rng.normal(0, 0.2, (clips, length, 3)).cumsum(1).reshape(-1, 3)).as_matrix()
    poses[..., :3, :3] = turns.reshape(clips, length, 3, 3) @ Rotation.random(clips, rng).as_matrix()[:, None]
    poses[..., :3, 3] = rng.normal(0, 0.02, (clips, length, 3)).cumsum(1) + np.array([0.1, -0.1, 1.0])
    return poses
