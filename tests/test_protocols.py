import csv
import re

import numpy as np
import pytest
from helpers import random_poses, read_json, refusal, succeed, write_rows
from layouts import pose
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation, Slerp

from dreamtraj_jax.evaluation import baselines
from dreamtraj_jax.evaluation.typesetting import latex, markdown

COUNT, SECONDS = 12, 4.5
SPEEDS = np.linspace(0.02, 0.13, COUNT)
IDS = [f"c{row:02d}" for row in range(COUNT)]


def steady(speed, times):
    """Along x at `speed`, and about z at 200 degrees for each metre."""
    return np.array([pose([0, 0, np.radians(200 * speed * t)], [speed * t, 0, 1]) for t in times])


@pytest.fixture
def evaluate(tmp_path):
    """Scores predictions against objects in steady motion, recorded at 30 Hz."""

    def run(*flags, rows=None, check=succeed, **arrays):
        for name, speed in zip(IDS, SPEEDS, strict=True):
            np.save(tmp_path / f"{name}.npy", steady(speed, np.linspace(0, SECONDS, 136)))
        texts = ["lift the cup", "Push the lid away"] * (COUNT // 2)
        base = [
            {"id": n, "poses": f"{n}.npy", "duration_s": SECONDS, "instruction": t}
            for n, t in zip(IDS, texts, strict=True)
        ]
        write_rows(tmp_path, [row | (rows or {}).get(index, {}) for index, row in enumerate(base)])
        np.savez(tmp_path / "p.npz", ids=IDS, **arrays)
        said = check(
            "evaluate", f"--clips={tmp_path}", f"--predictions={tmp_path}/p.npz", f"--out={tmp_path}/out", *flags
        )
        return read_json(tmp_path / "out/metrics.json") if check is succeed else said

    return run


def too_slow(times, share=0.5):
    return np.array([steady(share * speed, times) for speed in SPEEDS])


@pytest.mark.parametrize(
    ("protocol", "times"),
    [
        ("dreamtraj", np.linspace(0, SECONDS, 13)),
        ("egoscaler", np.linspace(0, SECONDS, 20)),
        ("objectforesight", np.arange(3, 11) / 6),
        ("objectforesight_13", np.arange(3, 16) * 8 / 30),
    ],
)
def test_each_protocol_scores_its_own_moments_however_the_prediction_is_timed(evaluate, protocol, times):
    lag = 100 * SPEEDS / 2
    for arrays in (
        {"poses": too_slow(np.linspace(0, SECONDS, 13))},
        {"poses": too_slow(times), "times_s": times},
        {"poses": too_slow(np.arange(50) / 10), "times_s": np.tile(np.arange(50) / 10, (COUNT, 1))},
        *[{"poses": too_slow(np.linspace(0, 6, 13)), "duration_s": 6}] * protocol.startswith("object"),
    ):
        metrics = evaluate(f"--protocol={protocol}", format_version=1, **arrays)
        found = [metrics[key] for key in ("ade_cm", "fde_cm", "rot_deg")] + [metrics["means"]["ade_cm"]]
        assert_allclose(
            found, np.median(lag) * np.array([times.mean(), times[-1], 2 * times.mean(), times.mean()]), rtol=1e-4
        )
    if protocol.startswith("object"):
        assert metrics["baselines"]["constant_velocity_true_context"]["means"]["rot_deg"] < 1e-2
        assert (
            metrics["baselines"]["ridge_true_context"]["ade_cm"]
            < 0.05
            < metrics["baselines"]["nearest_true_context"]["ade_cm"]
        )


def test_the_truth_comes_from_all_of_a_clips_poses(evaluate, tmp_path):
    (rough,), times = random_poses(0, 1, 136), np.linspace(0, SECONDS, 136)
    np.save(tmp_path / "rough.npy", rough)
    wanted = np.linspace(0, SECONDS, 20)
    exact = np.tile(np.eye(4), (20, 1, 1))
    exact[:, :3, :3] = Slerp(times, Rotation.from_matrix(rough[:, :3, :3]))(wanted).as_matrix()
    exact[:, :3, 3] = np.transpose([np.interp(wanted, times, axis) for axis in rough[:, :3, 3].T])
    metrics = evaluate(
        "--protocol=egoscaler", rows={i: {"poses": "rough.npy"} for i in range(COUNT)}, poses=[exact] * COUNT
    )
    assert max(metrics["ade_cm"], metrics["rot_deg"]) < 1e-3


def test_what_cannot_be_timed_is_refused_or_counted(evaluate):
    poses, flag = too_slow(np.linspace(0, SECONDS, 13)), "--protocol=objectforesight"
    metrics = evaluate(flag, rows={0: {"duration_s": 1.6}, 1: {"generated": True}}, poses=poses)
    assert (metrics["clips"], metrics["clips_too_short"]) == (COUNT - 2, 1)
    assert "true duration" in " ".join(metrics["notes"])
    assert evaluate("--score_generated", rows={1: {"generated": True}}, poses=poses)["clips"] == COUNT
    assert "'c03': duration_s missing" in evaluate(flag, rows={3: {"duration_s": None}}, check=refusal, poses=poses)
    assert "give their times_s" in evaluate(f"{flag}_13", check=refusal, poses=poses)
    assert "12 predictions end before" in " ".join(evaluate(flag, poses=poses, duration_s=1)["notes"])
    assert "need times_s" in evaluate(flag, check=refusal, poses=poses[:, :8])
    assert "0.500 to 1.667 s are scored" in evaluate(flag, check=refusal, poses=poses[:, :8], times_s=np.arange(8) / 6)
    assert "must be finite, and rise" in evaluate(check=refusal, poses=poses, times_s=np.zeros(13))
    assert "every clip ends too soon" in evaluate(flag, "--step_s=1", check=refusal, poses=poses)


def test_best_of_k_breakdowns_and_tables(evaluate, tmp_path):
    times, awkward = np.linspace(0, SECONDS, 13), "=50% a_b & <c>|"
    samples = np.stack([too_slow(times, share) for share in (0.5, 0.9, 1.3)], 1)
    metrics = evaluate(rows={0: {"source": awkward}}, poses=too_slow(times), samples=samples)
    assert (metrics["samples"], metrics["best_of_k_ade_cm"]) == (3, pytest.approx(metrics["ade_cm"] / 5, rel=1e-4))
    parts = metrics["breakdowns"]
    assert (list(parts["object"]), list(parts["verb"])) == (["cup", "lid"], ["lift", "push"])
    assert parts["object"]["lid"]["fde_cm"] == pytest.approx(50 * SECONDS * np.median(SPEEDS[1::2]), rel=1e-5)
    assert parts["source"][awkward]["clips"] == 1

    tables = {path.name: path.read_text() for path in (tmp_path / "out/tables").iterdir()}
    first = next(csv.DictReader(tables["medians.csv"].splitlines()))
    assert [float(first[key]) for key in ("ade_cm", "ade_cm_high")] == [
        metrics["ade_cm"],
        metrics["intervals"]["ade_cm"][1],
    ]
    assert f"| Predictions | {metrics['means']['ade_cm']:.2f} |" in tables["means.md"]
    assert f"Predictions & {metrics['ade_cm']:.2f} &" in tables["medians.tex"]
    assert f"'{awkward}" in tables["breakdowns.csv"]
    assert r"=50\% a\_b \& \textless{}c\textgreater{}\textbar{}" in tables["breakdowns.tex"]
    assert len(tables["clips.csv"].splitlines()) == COUNT + 1
    assert "<c>" not in (tmp_path / "out/report.html").read_text() + tables["breakdowns.md"]


def test_typesetting_keeps_the_columns():
    lines = [["name", "x"], ["a|b \\input{x} & c", "1"]]
    assert [len(re.findall(r"(?<!\\)\|", line)) for line in markdown(lines, 1).splitlines()] == [3, 3, 3]
    assert len(re.findall(r"(?<!\\)&", latex(lines, 1))) == 2
    assert "\\input" not in latex(lines, 1)


def test_a_fold_map_decides_the_baselines(evaluate, tmp_path):
    poses = too_slow(np.linspace(0, SECONDS, 13))
    (tmp_path / "folds.csv").write_text(
        "My split\nID;Fold\n" + "".join(f"{n};{1 + (i > 5)}\n" for i, n in enumerate(IDS))
    )
    metrics = evaluate(f"--folds={tmp_path}/folds.csv", poses=poses)
    others = np.repeat([SPEEDS[6:].mean(), SPEEDS[:6].mean()], 6)
    assert metrics["baselines"]["mean"]["fde_cm"] == pytest.approx(
        100 * SECONDS * np.median(abs(SPEEDS - others)), rel=1e-4
    )
    flag = f"--folds={tmp_path}/folds.csv"
    assert "'g' is split between folds" in evaluate(
        flag, rows={0: {"group": "g"}, 7: {"group": "g"}}, check=refusal, poses=poses
    )
    assert "no fold is given for clip 'new'" in evaluate(flag, rows={0: {"id": "new"}}, check=refusal, poses=poses)


@pytest.mark.parametrize("seed", range(3))
def test_baselines_never_see_their_own_folds_future(seed):
    true, fold, rng = random_poses(seed, 40, 11), np.arange(40) % 4, np.random.default_rng(seed)
    changed, numbers = true.copy(), rng.normal(size=(40, 5))
    changed[fold == 0, 3:] = random_poses(99, 10, 8)
    words = baselines.word_features([f"move thing {n}" for n in rng.integers(9, size=40)])
    for predict in (
        lambda poses: baselines.nearest(poses, fold, numbers, 3),
        lambda poses: baselines.ridge(poses, fold, numbers, words, 3),
        lambda poses: baselines.constant_velocity(poses, 3),
    ):
        assert_allclose(predict(changed)[fold == 0], predict(true)[fold == 0], atol=1e-9)
    distances = np.linalg.norm(numbers[:, None] - numbers, axis=-1) + 1e9 * (fold[:, None] == fold)
    moves = (true[:, -1] - true[:, 0])[:, :3, 3]
    assert_allclose(
        baselines.nearest(true, fold, numbers)[:, -1, :3, 3], true[:, 0, :3, 3] + moves[distances.argmin(1)], atol=1e-6
    )


def test_the_nearest_of_repeated_or_very_many_clips_is_in_another_fold(monkeypatch):
    rng, fold = np.random.default_rng(0), np.arange(60) % 3
    true, features = random_poses(0, 60), rng.integers(3, size=(60, 2)).astype(float)
    moves = true[:, -1, :3, 3] - true[:, 0, :3, 3]

    def chosen():
        found = baselines.nearest(true, fold, features)[:, -1, :3, 3] - true[:, 0, :3, 3]
        return np.linalg.norm(found[:, None] - moves, axis=-1).argmin(1)

    distances = np.where(fold[:, None] == fold, np.inf, np.square(features[:, None] - features).sum(-1))
    assert (chosen() == distances.argmin(1)).all()
    monkeypatch.setattr(baselines, "_MOST_CANDIDATES", 6)
    assert len(set(chosen())) <= 9 and (fold[chosen()] != fold).all()


def test_the_baseline_with_depth_and_the_first_pose(run, clips, tmp_path):
    succeed(
        "evaluate",
        f"--clips={clips}",
        f"--predictions={run}/predictions.npz",
        f"--out={tmp_path}",
        "--protocol=egoscaler",
    )
    found = read_json(tmp_path / "metrics.json")["baselines"]
    assert list(found) == ["static", "mean", "nearest_instruction", "ridge_true_depth_and_first_pose"]
    assert found["ridge_true_depth_and_first_pose"]["ade_cm"] != found["mean"]["ade_cm"]
