import csv
import json
import shutil

import numpy as np
import pytest
from helpers import call, contents, read_manifest, refusal, succeed, write_rows
from PIL import Image
from robot_episodes import record, write_calibration, write_rlds
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data.robots import droid, rlds
from dreamtraj_jax.data.robots.calibration import Calibrations
from dreamtraj_jax.data.robots.episode import Dropped, Episode, hand_poses
from dreamtraj_jax.data.robots.grasps import grasps, only_carry
from dreamtraj_jax.data.videos import describe_video, write_video
from feature_export.grounding import Grounder
from feature_export.labelling import sam2
from feature_export.labelling.colour import ByColour
from feature_export.labelling.gesture import GestureLabeller
from feature_export.labelling.placing import ByDetector

LET_GO, SILENT = 3, 4  # Of `episodes`. All later ones must be dropped.


def steps(episode, chosen):
    return episode._replace(**{name: getattr(episode, name)[chosen] for name in ("frames", "states", "opening")})


@pytest.fixture(scope="module")
def episodes():
    placed = [record(split, 0, index) for split, index in (("regular", 2), ("identical", 1), ("regular", 4))]
    good, count = placed[0], len(placed[0].frames)
    hidden = good.frames.copy()
    x, y = good.truth[1].astype(int)
    hidden[-2:, max(y - 20, 0) : y + 20, max(x - 20, 0) : x + 20] = 0
    return [
        *placed,
        record("regular", 0, 22, drop=0.08),
        record("regular", 0, 8)._replace(instruction=""),
        steps(good, np.arange(0, count, 2)),
        steps(good, np.minimum(np.arange(57), count - 1)),
        good._replace(frames=hidden),
        good._replace(frames=good.frames[[0] * count]),
        record("identical", 1, 59),  # It ends across its own start, and its outline takes in a neighbour.
    ]


def command(folder, out, *flags):
    files = f"--root={folder / 'rlds'}", f"--calibration={folder / 'calibration.json'}", f"--out={out}"
    return "label-gestures", "rlds", *files, "--tracker=colour", *flags


def dataset(folder, episodes, **layout):
    write_rlds(folder / "rlds", episodes, **layout)
    write_calibration(folder / "calibration.json", episodes)
    return folder


def reasons(out):
    with (out / "dropped.csv").open(newline="") as file:
        return {row["episode"]: row["reason"] for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def labelled(episodes, tmp_path_factory):
    folder = dataset(tmp_path_factory.mktemp("labelled"), episodes)
    return folder, succeed(*command(folder, folder / "clips"))


def assert_true_to(row, episode):
    assert episode.mask[round(row["this"][1]), round(row["this"][0])]
    assert np.linalg.norm([row["this"], row["there"]] - episode.truth, axis=1).max() < 2.5


def test_points_and_moments_are_the_simulators(episodes, labelled):
    out = labelled[0] / "clips"
    rows = read_manifest(out)
    assert [row["episode"] for row in rows] == [f"train/{number}" for number in range(SILENT + 1)]
    for number, (row, episode) in enumerate(zip(rows, episodes, strict=False)):
        assert_true_to(row, episode)
        shut = np.flatnonzero(episode.opening == 0)
        assert (row["close_frame"], row["open_frame"]) == (shut[0], shut[-1] + 1)
        np.testing.assert_array_equal(Image.open(out / row["image"]), episode.frames[0])
        assert len(describe_video(out / row["video"])[0]) == len(episode.frames) == round(5 * row["duration_s"]) + 1
        assert row["episode_file"] == f"raw/traj{number}"
    assert (rows[0]["instruction"], rows[0]["instruction_source"]) == (episodes[0].instruction, "corpus")
    assert (rows[SILENT]["instruction"], rows[SILENT]["instruction_source"]) == ("put this there", "deictic")
    assert "No fault was found in 5 clips" in succeed("check", f"--clips={out}")


def test_a_block_that_is_let_go_is_followed_to_where_it_lands(episodes, labelled):
    row, landed = read_manifest(labelled[0] / "clips")[LET_GO], episodes[LET_GO].truth[1]
    assert np.linalg.norm(row["release_pixel"] - landed) > 12
    assert np.linalg.norm(row["there"] - landed) < 1.5


def test_short_long_and_lost_episodes_are_dropped_with_their_reasons(labelled):
    assert reasons(labelled[0] / "clips") == {
        "train/5": "too short: 13 frames, under 14",
        "train/6": "too long: 57 frames, over 56",
        "train/7": "lost: the object ends hidden",
        "train/8": "lost: no object is found at the grasp",
        "train/9": "lost: what lies at the grasp does not leave its place",
    }
    assert "5 of 10 episodes were labelled" in labelled[1]
    assert "1  lost: the object ends hidden" in labelled[1]


def test_open_x_in_array_records_gives_the_same_labels(episodes, labelled, tmp_path):
    succeed(*command(dataset(tmp_path, episodes[:3], open_x=True, stored="array_record"), tmp_path / "clips"))
    fields = "this", "there", "instruction", "close_frame", "open_frame"
    ours, theirs = (read_manifest(folder / "clips")[:3] for folder in (tmp_path, labelled[0]))
    assert [[row[name] for name in fields] for row in ours] == [[row[name] for name in fields] for row in theirs]


def test_damage_stops_no_other_episode_and_a_rerun_does_only_what_is_left(labelled, tmp_path, monkeypatch):
    folder = shutil.copytree(labelled[0], tmp_path / "copy", ignore=shutil.ignore_patterns("clips"))
    first, second = sorted(folder.glob("rlds/*.tfrecord*"))
    whole, out = {path: path.read_bytes() for path in (first, second)}, tmp_path / "clips"
    first.write_bytes(whole[first][:500] + bytes([whole[first][500] ^ 1]) + whole[first][501:])
    second.write_bytes(whole[second][:-10])
    message = refusal(*command(folder, out))
    assert f"'train/0': {first} cannot be read as RLDS episodes: the record does not match its checksum" in message
    assert f"'train/9': {second} cannot be read as RLDS episodes: it is cut short" in message
    assert reasons(out)["train/0"].startswith("unreadable")
    assert [row["episode"] for row in read_manifest(out)] == ["train/1", "train/2", "train/3", "train/4"]

    write_rows(out, read_manifest(out)[1:])  # Someone deletes a label that they doubt.
    for path, content in whole.items():
        path.write_bytes(content)
    read, opened = rlds._READERS["tfrecord"], []
    monkeypatch.setitem(rlds._READERS, "tfrecord", lambda *place: opened.append(place) or read(*place))
    succeed(*command(folder, out))
    assert opened == [(first, 0), (second, 4)]
    unbroken = read_manifest(labelled[0] / "clips")
    assert read_manifest(out) == [*unbroken[2:], unbroken[0]]
    before = contents(out)
    assert "min_px was 30.0 and is now 5.0" in refusal(*command(folder, out, "--min_px=5"))
    assert contents(out) == before


def test_a_wrong_calibration_or_a_small_move_gives_no_label(episodes, tmp_path):
    folder = dataset(tmp_path, episodes[:3])
    assert "no episode was kept" in refusal(*command(folder, tmp_path / "near", "--min_px=700"))
    assert all(
        reason.startswith("too near") and "under 158.4" in reason for reason in reasons(tmp_path / "near").values()
    )
    calibration = json.loads((folder / "calibration.json").read_text())
    calibration["episodes"]["train/0"]["tool_offset"] = [0, 0, 0]
    calibration["episodes"]["train/1"]["camera_to_robot"] = np.linalg.inv(episodes[1].camera.pose).tolist()
    del calibration["episodes"]["train/2"]
    (folder / "calibration.json").write_text(json.dumps(calibration))
    assert "no episode was kept" in refusal(*command(folder, tmp_path / "wrong"))
    assert reasons(tmp_path / "wrong")["train/2"] == "the calibration has no episode 'train/2'"


CAMERA = {
    "size": [640, 480],
    "intrinsics": [500, 400, 319.5, 239.5],
    "camera_to_robot": [[1, 0, 0, 0], [0, -1, 0, 0], [0, 0, -1, 1.2], [0, 0, 0, 1]],
    "tool_offset": [0, 0, 0.2],
}


def test_fingertips_in_a_resized_frame_by_hand(tmp_path):
    (tmp_path / "camera.json").write_text(json.dumps(CAMERA))
    # A roll of 90° and then a yaw of 90° about fixed axes turn the hand's z to the robot's x: the tips are at x = 0.3.
    poses = hand_poses(np.array([[0.1, 0.1, 0.2, np.pi / 2, 0, np.pi / 2, 0]]))
    pixels = Calibrations(tmp_path / "camera.json").of("any").fingertips(poses, (320, 120))
    np.testing.assert_allclose(pixels, [[159.5 + 250 * 0.3, 59.5 - 100 * 0.1]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tool_offset": None}, "tool_offset missing"),
        ({"tool_ofset": [0, 0, 0]}, "'tool_ofset' is unknown"),
        ({"tool_offset": [0, 0, 150]}, "tool_offset: it is 150 m long"),
        ({"intrinsics": [0.8, 0.8, 0.5, 0.5]}, "intrinsics: fx=0.8"),
        ({"camera_to_robot": np.transpose(CAMERA["camera_to_robot"]).tolist()}, "is it transposed?"),
        ({"episodes": {"train/0": {"size": [0, 1]}}}, "episodes: 'train/0': size"),
    ],
)
def test_a_bad_calibration_is_refused(labelled, tmp_path, change, message):
    (path := tmp_path / "camera.json").write_text(json.dumps({k: v for k, v in (CAMERA | change).items() if v}))
    error = refusal(*command(labelled[0], tmp_path / "clips", f"--calibration={path}"))
    assert error.startswith(str(path)) and message in error
    assert not (tmp_path / "clips").exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--camera=image_1", "steps/observation/image_1 is missing"),
        ("--camera=state", "no RGB image"),
        ("--phrase=cup", "no effect with --calibration"),
        ("--min_frames=60", "over --max_frames, which is 56"),
        ("--root={}", "try --root={}/rlds"),
    ],
)
def test_bad_flags_are_refused(labelled, tmp_path, flag, message):
    assert message.format(labelled[0]) in refusal(*command(labelled[0], tmp_path, flag.format(labelled[0])))


@pytest.mark.parametrize(
    ("shut", "moves", "expected"),
    [
        ("..##..###...", "......###...", (6, 9)),  # A fumble first.
        ("..##..###...", "..##..###...", "several grasps"),
        ("..##..######", "..##..###...", "several grasps"),
        ("..###.......", "......###...", "moves under 3 cm"),
        ("............", "############", "never closes"),
        ("####........", "############", "shut from the start"),
        ("......######", "############", "never opens"),
        ("......#####.", "############", "ends at the release"),
    ],
)
def test_only_one_carry_is_accepted(shut, moves, expected):
    states = np.zeros((12, 7))
    states[1:, 0] = np.cumsum([0.02 * (mark == "#") for mark in moves])[:-1]
    episode = Episode("", "", hand_poses(states), np.array(list(shut)) == "#", None, {})
    if isinstance(expected, str):
        with pytest.raises(Dropped, match=expected):
            only_carry(episode, 12, 12)
    else:
        assert only_carry(episode, 12, 12) == expected


def box_of(mask):
    y, x = np.nonzero(mask)
    return x.min(), y.min(), x.max() + 1, y.max() + 1


def write_droid(root, name, episode):
    states = np.column_stack([episode.states[:, :6], 0.4 * (1 - episode.opening)])
    (root / "annotation/train").mkdir(parents=True, exist_ok=True)
    content = {"texts": [episode.instruction], "states": states.tolist()}
    (root / f"annotation/train/{name}.json").write_text(json.dumps(content))
    write_video(root / f"videos/train/{name}/1.mp4", episode.frames, 5)


def test_of_a_detectors_boxes_the_one_that_is_carried_off_is_taken(episodes, tmp_path, monkeypatch):
    episode, phrases = episodes[1], []
    write_droid(tmp_path, "a", episode)
    write_droid(tmp_path, "silent", episodes[SILENT])
    write_droid(tmp_path, "unequal", episode._replace(frames=episode.frames[:-1]))
    twin = (episode.frames[0, ..., 0] > 100) & (episode.frames[0, ..., 1] < 40) & ~episode.mask
    boxes = [(0.9, box_of(twin)), (0.5, (0, 0, 128, 128)), (0.1, box_of(episode.mask))]
    monkeypatch.setattr(Grounder, "candidates", lambda _, image, phrase: phrases.append(phrase) or boxes)
    flags = f"--root={tmp_path}", f"--out={tmp_path / 'clips'}", "--tracker=colour"
    status, _, error = call("label-gestures", "droid", *flags, "--camera=1")
    assert status == 1 and "unequal/1.mp4 has 26 frames, but its annotation has 27 states" in error
    (row,) = read_manifest(tmp_path / "clips")
    assert_true_to(row, episode)
    assert (row["placed_by"], phrases) == ("detector", ["red cube"])
    assert "give --phrase" in reasons(tmp_path / "clips")["train/silent"]
    assert "fixed cameras are 0 and 1" in refusal("label-gestures", "droid", *flags, "--camera=2")


def sliding_square(places):
    frames = np.zeros((len(places), 64, 96, 3), np.uint8)
    for frame, x in zip(frames, places, strict=True):
        frame[20:31, x : x + 11, 0] = 255
    return frames


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ([10, 10, 10, 30, 50, 50, 60, 66, 66], [71, 25]),
        ([10, 10, 10, 30, 50, 50, 56, 62, 68], "not seen to come to rest"),
        ([10, 10, 10, 30, 50, 50, 80, 90, 90], "partly outside the image"),
        ([10, 30, 30, 40, 50, 50, 50, 50, 50], "nothing that moves matches"),  # It leaves early, as the arm does.
    ],
)
@pytest.mark.parametrize("tracker", ["colour", "sam2"])
def test_a_slide_after_the_release(places, expected, tracker, monkeypatch):
    """SAM2 itself is too slow for a test, and its stand-in sees the square exactly."""
    monkeypatch.setattr(sam2, "Sam2Follower", lambda *_: lambda frames, mask: frames[..., 0] > 0)
    monkeypatch.setattr(Grounder, "from_box", lambda _, image, box: np.asarray(image)[..., 0] > 0)
    follower = ByColour() if tracker == "colour" else sam2.BySam2(Grounder(None), "")
    label = GestureLabeller(ByDetector(lambda *_: [(0.5, (10, 20, 21, 31))], "square"), follower, 30)
    inputs = None, *grasps(np.array([0, 0, 1, 1, 1, 0, 0, 0, 0], bool)), sliding_square(places)
    if isinstance(expected, str):
        with pytest.raises(Dropped, match=expected):
            label(*inputs)
    else:
        row = label(*inputs)
        assert (row["this"], row["release_pixel"], row["there"]) == ([15, 25], [55, 25], expected)


def test_the_real_episodes_moments(real_data):
    found = {name: grasps(read().shut) for name, read in droid.open_corpus(real_data / "droid", None).entries}
    assert found == {
        "train/0": [(23, 55)],
        "train/1": [(54, 68)],
        "train/2": [(22, 29), (32, 67), (89, 131)],
        "train/3": [(29, 67)],
        "train/5": [(26, 54)],
        "val/18599": [(29, 65)],
        "val/199": [],
        "val/899": [(28, 76)],
    }


def test_the_real_episodes_turn_about_fixed_axes(real_data):
    poses = next(droid.open_corpus(real_data / "droid", None).entries)[1]().poses
    turn = Rotation.from_matrix(poses[55, :3, :3] @ poses[23, :3, :3].T)
    assert np.degrees(turn.magnitude()) == pytest.approx(91.622, abs=0.002)
