import numpy as np
import pytest
from helpers import random_poses, write_rows
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation, Slerp

from dreamtraj_jax.data.clips import load_clips
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.folds import assign_folds
from dreamtraj_jax.data.poses import checked, resample


@pytest.mark.parametrize("length", [2, 5, 13, 49, 50, 135])
def test_resampling_is_linear_and_slerp(length):
    poses, times, wanted = random_poses(0, 1, length)[0], np.linspace(0, 1, length), np.linspace(0, 1, 13)
    result = resample(poses)
    assert_allclose(
        result[:, :3, :3], Slerp(times, Rotation.from_matrix(poses[:, :3, :3]))(wanted).as_matrix(), atol=1e-12
    )
    assert_allclose(result[:, :3, 3].T, [np.interp(wanted, times, x) for x in poses[:, :3, 3].T], atol=1e-12)


def test_49_poses_give_every_fourth():
    poses = random_poses(0, 1, 49)[0]
    assert_array_equal(resample(poses), poses[::4])


def test_rounded_rotations_become_the_nearest_exact_ones():
    rounded = random_poses(0, 200).round(4)
    u, _, vt = np.linalg.svd(rounded[..., :3, :3])
    assert_allclose(checked(rounded)[..., :3, :3], u @ vt, atol=1e-10)


@pytest.mark.parametrize(
    ("where", "change", "cause"),
    [
        (np.s_[4, 0, 3], lambda x: np.nan, "pose 4 holds NaN"),
        (np.s_[4, :3, :3], lambda x: 1.01 * x, "pose 4 is no rotation"),
        (np.s_[4, :3, 0], lambda x: -x, "pose 4 is no rotation: it is a reflection"),
        (np.s_[4, 2, 3], lambda x: -x, "pose 4 is behind the camera"),
        (np.s_[4], np.transpose, "pose 4 does not end in the row"),
    ],
)
def test_a_bad_pose_is_named(tmp_path, where, change, cause):
    poses = random_poses(0, 1, 49)[0]
    poses[where] = np.copy(change(poses[where]))
    np.save(tmp_path / "p.npy", poses)
    with pytest.raises(InputError, match=rf"clips.jsonl: line 1, clip 'cup': poses: .*p.npy: {cause}"):
        load_clips(write_rows(tmp_path, [{"id": "cup", "poses": "p.npy"}]))


@pytest.mark.parametrize("array", [np.eye(4), np.eye(4)[None], np.zeros((5, 7)), np.array([{}], object)])
def test_an_array_that_is_no_track_is_refused_and_never_unpickled(tmp_path, array):
    np.save(tmp_path / "p.npy", array)
    with pytest.raises(InputError, match=r"the shape is|Python objects in dtype"):
        load_clips(write_rows(tmp_path, [{"id": "cup", "poses": "p.npy"}]))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"id": "a"}, {"id": "a"}], "line 2, clip 'a': duplicate id, first used on line 1"),
        ([{"id": "a", "image": "gone.png"}], "clip 'a': image: .*gone.png does not exist"),
        ([{"group": "a"}], "line 1: id missing"),
        ([{"id": "a", "fx": 5, "fy": 5}], "cx, cy missing"),
        ([{"id": "a", "fx": -5}], "fx: -5 is not a positive number"),
        ([{"id": "a", "fx": "1,234"}], "could be thousands or a decimal"),
        ([{"id": "a", "symmetry_axis": [0, 0, 2]}], "not a unit vector"),
        ([{"id": "a", "gruop": "g"}], "'gruop' is unknown; rename it to 'group'"),
        ([{"id": "a", "format_version": 2}], "format_version 2"),
        ([{"id": str(i), "group": f"g{i}" if i % 2 == 0 else None} for i in range(6)], "fill it in on every row"),
        ([{"id": str(i), "group": name.strip()} for i, name in enumerate("a  b  a cc")], "fill it in on every row"),
        ([{"id": str(i), "group": name.strip()} for i, name in enumerate("a  b  ")], "fill it in on every row"),
        ([{"id": "a", "instruction": "\ud83d"}], "clip 'a': instruction: .* surrogate"),
        ([], "lists no clips"),
    ],
)
def test_bad_rows(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        load_clips(write_rows(tmp_path, rows))


@pytest.mark.parametrize(
    "text",
    [
        'id,instruction,duration_s,symmetry_axis\n007,"lift it, now",1.5,"[0, 0.6, 0.8]"\n',
        "\ufeffID;Instruction;Duration S;Symmetry Axis\r\n007;lift it, now;1,5;0 0,6 0,8\r\n;;;\r\n",
        "My clips\n\nid\tinstruction\tduration_s\tsymmetry_axis\tnotes\n\n"
        "007\tlift\xa0it,  now \t1.5\t0,0.6,0.8\tfine\n",
        'sep=,\nid, instruction, duration_s, symmetry_axis,,\n007, "lift it, now", 1.5, 0 .6 .8,,\n',
    ],
)
def test_csv_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "clips.csv").write_bytes(text.encode())
    (clip,) = load_clips(tmp_path)
    assert (clip.id, clip.group, clip.instruction, clip.duration_s) == ("007", "007", "lift it, now", 1.5)
    assert_allclose(clip.symmetry_axis, [0, 0.6, 0.8])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,instruction\na,lift it, now\n", "line 2: 3 cells under 2 columns"),
        ('id,instruction\na,"lift\nb,drop\n', "check its quotation marks"),
        ("id,group,Group\na,b,c\n", "'Group' is given twice"),
        ("name,instruction\na,b\n", "no header row"),
    ],
)
def test_ambiguous_csv_is_refused(tmp_path, text, message):
    (tmp_path / "clips.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_clips(tmp_path)


@pytest.mark.parametrize("groups", ["aa bb ", "abcabc a", "aabb   ", " 0 2 4"])
def test_some_clips_may_have_no_group(tmp_path, groups):
    rows = [{"id": str(i), "group": name.strip()} for i, name in enumerate(groups)]
    assert [clip.group for clip in load_clips(write_rows(tmp_path, rows))] == [
        row["group"] or row["id"] for row in rows
    ]


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_groups_whole_and_balanced_in_any_order(seed):
    groups = np.random.default_rng(seed).integers(0, 23, 100).astype(str)
    fold = assign_folds(groups, 5, seed)
    pairs = set(zip(groups, fold, strict=True))
    assert len(pairs) == len(set(groups))
    assert np.ptp(np.bincount([index for _, index in pairs], minlength=5)) <= 1
    assert_array_equal(assign_folds(groups[::-1], 5, seed), fold[::-1])
    assert (assign_folds(groups, 5, seed + 1) != fold).any()
