"""Finding the object and its depth, with real weights: OWL-ViT, SAM2.1 tiny and ZoeDepth."""

import collections
import importlib.util
import shlex
from pathlib import Path

import grounding as benchmark
import numpy as np
import pytest
import torch
import transformers
from helpers import read_json, read_rows, refusal, succeed, write_rows
from numpy.testing import assert_allclose
from PIL import Image

import dreamtraj
from dreamtraj_configs import get_config
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.data.phrases import object_phrase
from feature_export.grounding import Candidate, Grounder, choose, distinct
from feature_export.segmentation import piece_at, sam_pixels, whole_object

EXAMPLE = read_json(dreamtraj.EXAMPLE / "clips.jsonl")
IMAGE, MASK = (Image.open(dreamtraj.EXAMPLE / name) for name in ("image.png", "mask.png"))
INTRINSICS = [EXAMPLE[key] for key in ("fx", "fy", "cx", "cy")]


@pytest.fixture(scope="module")
def predictor():
    return dreamtraj.load_model()


def overlap(mask):
    return np.sum(mask & (np.asarray(MASK) > 0)) / np.sum(mask | (np.asarray(MASK) > 0))


@pytest.mark.parametrize(
    ("instruction", "phrase"),
    [
        ("Put the blue block in the green bowl", "blue block"),
        ("move the cyan block left of the purple block", "cyan block"),
        ("Please pick up the left cup.", "left cup"),
        ("pick the red cube up and turn it", "red cube"),
        ("line the red cube up with the blue one", "red cube"),
        ("Slide the mug right", "mug"),
        ("turn the knob slightly clockwise", "knob"),
        ("Move the bottom right tip of the duvet to the left", "bottom right tip of duvet"),
        ("Carefully pour kettle into cup", "kettle"),
        ("can you pick up and shake the t-shirt?", "t-shirt"),
        ("use the knife to cut the bread", "knife"),
        ("put this cup there", "cup"),
        ("go hand me the red mug", "red mug"),
        ("I want you to push the 7up can further away", "7up can"),
        ("reach for the cup and turn it 90 degrees", "cup"),
        ("open the top drawer", "top drawer"),
        ("slowly apply glue to the board", "glue"),
    ],
)
def test_the_object_phrase(instruction, phrase):
    assert object_phrase(instruction) == phrase


@pytest.mark.parametrize("instruction", ["lift it", "put this there", "move to the left", "go", "!"])
def test_an_instruction_that_names_nothing(instruction):
    with pytest.raises(dreamtraj.InputError, match="names no object"):
        object_phrase(instruction)


@pytest.mark.parametrize(
    ("scores", "outcome"),
    [
        ((0.3, 0.2), None),
        ((0.03, 0.005), None),
        ((0.3, 0.28), "equally"),
        ((0.05, 0.02), "nothing"),
        ((0.01, 0), "nothing"),
    ],
)
def test_only_a_clear_match_is_chosen(scores, outcome):
    best, other = Candidate(scores[0], (0, 0, 10, 10)), Candidate(scores[1], (20, 0, 30, 10))
    candidates = distinct([other, Candidate(0.99 * scores[0], (1, 1, 6, 9)), best])  # The second is a part of the best.
    assert candidates == [best, other]
    if outcome:
        with pytest.raises(dreamtraj.NotFound, match=outcome):
            choose(IMAGE, "cup", candidates, (0.1, 0.02), 0.85)
    else:
        assert choose(IMAGE, "cup", candidates, (0.1, 0.02), 0.85) == best


def test_the_readmes_example_needs_only_an_image_and_an_instruction(predictor, tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    lines = Path("README.md").read_text().replace("\\\n", "").splitlines()
    line = next(line for line in lines if line.startswith("dreamtraj predict"))
    assert "found by google/owlvit-base-patch32" in succeed(*shlex.split(line)[1:], f"--out={tmp_path}")
    result, masked = (
        read_json(tmp_path / "trajectory.json"),
        predictor.predict(IMAGE, EXAMPLE["instruction"], mask=MASK),
    )
    assert (result["metric"], result["sources"]["depth"], result["sources"]["intrinsics"]) == (False, "none", "assumed")
    assert_allclose(np.array(result["poses"])[:, :3, 3], masked.poses[:, :3, 3], atol=0.03)


def test_a_box_a_point_and_words_give_the_objects_mask_in_an_image_that_is_not_square(predictor):
    wide = Image.new("RGB", (200, 128), IMAGE.getpixel((0, 127)))
    wide.paste(IMAGE)
    centre = np.argwhere(np.asarray(MASK)).mean(0)[::-1]
    for hint in ({"box": MASK.getbbox()}, {"this": centre}, {"object": object_phrase(EXAMPLE["instruction"])}):
        assert overlap(predictor.predict(wide, "lift it", **hint).mask[:, :128]) > 0.6, hint


def test_no_match_and_twins_give_a_message_and_a_picture(tmp_path):
    twins = Image.fromarray(np.tile(np.asarray(IMAGE), (1, 2, 1)))
    twins.save(tmp_path / "twins.png")
    argv = "predict", f"--image={tmp_path}/twins.png", f"--out={tmp_path}/out"
    for instruction, cause in ((EXAMPLE["instruction"], "two things"), ("lift the elephant", "nothing in the image")):
        message = refusal(*argv, f"--instruction={instruction}")
        assert cause in message
        assert f"{tmp_path}/out/candidates.png" in message
        assert (np.asarray(Image.open(tmp_path / "out/candidates.png")) == (255, 255, 0)).all(-1).sum() > 200
    assert not (tmp_path / "out/trajectory.json").exists()


def test_export_grounds_clips_with_no_mask(clips, tmp_path):
    files = {name: str(dreamtraj.EXAMPLE / EXAMPLE[name]) for name in ("image", "mask", "depth")}
    masked = EXAMPLE | files | {"poses": read_rows(clips)[0]["poses"]}
    rows = [masked, masked | {"id": "found", "mask": None}, masked | {"id": "lost", "mask": None, "object": "elephant"}]
    message = refusal("export", f"--clips={write_rows(tmp_path, rows)}", f"--out={tmp_path}/out")
    assert "1 of 3 clips failed:\n  clip 'lost': nothing in the image" in message
    assert (tmp_path / "out/failures/lost.png").exists()
    data = load_records(tmp_path / "out")
    assert data["has_mask"].tolist() == [True, False]
    assert_allclose(data["anchor"][1], data["anchor"][0], rtol=0.03)
    assert np.abs(data["motion"][1] - data["motion"][0])[:, :2].max() < 0.2 * np.abs(data["motion"][0, :, :2]).max()


def test_depth_is_estimated_when_only_the_intrinsics_are_known(predictor):
    found = predictor.predict(IMAGE, "lift it", mask=MASK, intrinsics=INTRINSICS)
    assert (found.metric, found.sources["depth"]) == (True, "estimated by Intel/zoedepth-nyu-kitti")
    assert not found.spread.calibrated
    assert found.poses[0, 2, 3] == pytest.approx(np.median(found.depth[found.mask]))
    true = np.asarray(Image.open(dreamtraj.EXAMPLE / "depth.png"))
    assert np.corrcoef(found.depth.ravel(), true.ravel())[0, 1] > 0.7


def test_a_model_of_relative_depth_is_refused(tmp_path):
    transformers.DepthAnythingConfig().save_pretrained(tmp_path)
    with pytest.raises(dreamtraj.InputError, match="relative depth, not metres"):
        dreamtraj.load_model(overrides={"predict.depth_model": str(tmp_path)}).predict(
            IMAGE, "lift it", mask=MASK, intrinsics=INTRINSICS
        )


def test_grounding_dinos_calls_work_on_a_small_random_model(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "red", "cube", "."]
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    resizer = transformers.GroundingDinoImageProcessorPil(size={"shortest_edge": 128, "longest_edge": 128})
    transformers.GroundingDinoProcessor(resizer, tokenizer).save_pretrained(tmp_path)
    config = transformers.GroundingDinoConfig(
        backbone_config=transformers.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_indices=[2, 3, 4]),
        text_config=transformers.BertConfig(vocab_size=7, hidden_size=16, num_hidden_layers=1, num_attention_heads=1),
        **{"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "num_queries": 20},
    )
    transformers.GroundingDinoForObjectDetection(config).save_pretrained(tmp_path)
    found = Grounder(get_config("paper", {"grounding.detector": str(tmp_path)}).grounding).candidates(IMAGE, "Red cube")
    assert found == sorted(found, reverse=True) != []
    assert all(0 < score <= 1 and 0 <= x0 <= x1 <= 128 and 0 <= y0 <= y1 <= 128 for score, (x0, y0, x1, y1) in found)


@pytest.mark.skipif(not importlib.util.find_spec("torchvision"), reason="SAM2's own processor needs torchvision")
def test_sam2s_input_is_its_own_processors():
    expected = transformers.Sam2ImageProcessor()(IMAGE, return_tensors="pt").pixel_values
    assert_allclose(sam_pixels(IMAGE, 1024), expected, atol=0.02)  # One grey level.


def test_real_frames(real_data):
    grounder = Grounder(get_config("pocket").grounding)
    cases = [case for kind, *case in benchmark.real_cases(real_data / "droid") if kind == "real, own instruction"]
    verdicts = collections.Counter(benchmark.verdict(grounder, *case) for case in cases)
    assert verdicts["right"] >= 5
    assert verdicts["wrong"] <= 1


def test_a_click_keeps_only_the_piece_under_it():
    logits = torch.tensor([[2.0, -1, -1, 3], [-1, 1, -1, 3]])
    assert piece_at(logits, np.array([0.1, 0.1])).tolist() == [[2, -1, -1, -3], [-1, 1, -1, -3]]
    assert (piece_at(logits, np.array([1.0, 0.1])) > 0).sum() == 2
    assert piece_at(logits, np.array([0.6, 0.1])).equal(logits)


def test_a_click_means_the_largest_mask_that_its_own_box_gives_back():
    face, block, pair = offered = torch.arange(20)[None] < torch.tensor([4, 10, 20])[:, None, None]
    scores, sure = torch.tensor([0.9, 0.3, 0.5]), torch.ones(3)
    assert whole_object(offered, scores, torch.stack([face, block, block]), sure) == 1
    assert whole_object(offered, scores, offered, torch.tensor([1, 1, 0.7])) == 1
    assert whole_object(offered, scores, offered, sure) == 2
    assert whole_object(offered, scores, torch.stack([block, pair, face]), sure) == 0
