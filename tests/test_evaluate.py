import numpy as np
import pytest
from helpers import contents, random_poses, read_json, refusal, succeed, write_rows
from scipy_metrics import scipy_errors

TRUE, PREDICTED, IDS = random_poses(0, 3), random_poses(1, 3), np.array(["a", "b", "c"])


@pytest.fixture
def evaluate(tmp_path):
    """Saves predictions for three clips that have only ids, poses and instructions, and gives the command."""
    for name, poses in zip(IDS, TRUE, strict=True):
        np.save(tmp_path / f"{name}.npy", poses.round(4))
    write_rows(tmp_path, [{"id": name, "poses": f"{name}.npy", "instruction": "<script>x()</script>"} for name in IDS])

    def command(**arrays):
        np.savez(tmp_path / "p.npz", **arrays)
        return ["evaluate", f"--clips={tmp_path}", f"--predictions={tmp_path}/p.npz", f"--out={tmp_path}/out"]

    return command


def test_predictions_are_matched_by_id_and_text_stays_text(evaluate, tmp_path):
    said = succeed(*evaluate(ids=[*IDS[::-1], "other"], poses=[*PREDICTED[::-1], TRUE[0]]))
    metrics, page = read_json(tmp_path / "out/metrics.json"), (tmp_path / "out/report.html").read_text()
    for name, values in scipy_errors(PREDICTED, TRUE).items():
        assert metrics[name] == pytest.approx(np.median(values), abs=0.01)
    assert metrics["clips"] == 3
    assert "1 predictions belong to none" in said
    assert page.count("<img") == page.count("&lt;script&gt;") == 3
    assert "<script" not in page


def changed(where, value):
    poses = PREDICTED.copy()
    poses[where] = value
    return poses


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"ids": IDS[:2], "poses": PREDICTED[:2]}, "no prediction for clip 'c'"),
        ({"ids": ["a", "b", "b"], "poses": PREDICTED}, "more than one prediction for clip 'b'"),
        ({"ids": IDS, "poses": changed(np.s_[1, 5, 0, 3], np.nan)}, "clip 'b': pose 5 holds NaN"),
        ({"ids": IDS, "poses": changed(np.s_[2, 3, :3, :3], 1)}, "clip 'c': pose 3 is no rotation"),
        ({"ids": IDS, "poses": changed(np.s_[0, :, 2, 3], -1)}, "clip 'a': pose 0 is behind the camera"),
        ({"ids": IDS, "poses": PREDICTED[:, :12]}, "(N, 13, 4, 4)"),
        ({"ids": IDS.astype(object), "poses": PREDICTED}, "dtype=str"),
        ({"poses": PREDICTED}, "lacks 'ids'"),
    ],
)
def test_bad_predictions_leave_earlier_outputs_whole(evaluate, tmp_path, arrays, message):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/metrics.json").write_text('{"format_version": 1}')
    before = contents(tmp_path / "out")
    assert message in refusal(*evaluate(**arrays))
    assert contents(tmp_path / "out") == before


def test_a_cross_validations_metrics_are_not_overwritten(run, clips):
    argv = "evaluate", f"--clips={clips}", f"--predictions={run}/predictions.npz", f"--out={run}"
    assert "would be lost" in refusal(*argv)


def test_another_programs_metrics_are_not_overwritten(evaluate, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/metrics.json").write_text('{"loss": 1}')
    assert "would be lost" in refusal(*evaluate(ids=IDS, poses=PREDICTED))


def test_scoring_needs_no_images(evaluate, tmp_path):
    write_rows(tmp_path, [{"id": "a", "poses": "a.npy", "image": "gone.png", "fx": 9, "fy": 9, "cx": 5, "cy": 5}])
    succeed(*evaluate(ids=IDS, poses=PREDICTED))
    assert "gone.png does not exist" in (tmp_path / "out/report.html").read_text()
