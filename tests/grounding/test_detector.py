import csv
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers as hf
from factories import TINY_TEXT, saved_encoder, tiny_owl, tiny_siglip, unavailable

import handcast
from handcast.downloads.hub import encoder_folder
from handcast.geometry import project
from handcast.grounding.colours import colour_share
from handcast.grounding.detector import PROPOSER, VERIFIER, OpenVocabularyDetector
from handcast.media.footage import open_footage
from handcast.media.images import resize
from handcast.tracking.tracker import track_footage


def dino():
    backbone = hf.SwinConfig(embed_dim=8, depths=[1, 1, 1], num_heads=[1, 1, 1], out_indices=[2, 3])
    sizes = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "encoder_layers": 1, "decoder_layers": 2}
    text = hf.BertConfig(**TINY_TEXT)
    config = hf.GroundingDinoConfig(
        backbone_config=backbone, text_config=text, num_queries=8, num_feature_levels=2, **sizes
    )
    return hf.GroundingDinoForObjectDetection(config)


@pytest.mark.parametrize(
    "make", [lambda: tiny_owl("OwlViT"), lambda: tiny_owl("Owlv2"), dino], ids=["owl", "owlv2", "dino"]
)
def test_any_detector_of_transformers_gives_boxes_in_the_picture(make, tmp_path):
    torch.manual_seed(0)
    verifier = saved_encoder(tiny_siglip(), tmp_path / "verifier")
    detector = OpenVocabularyDetector(saved_encoder(make(), tmp_path / "proposer"), verifier)
    rng = np.random.default_rng(0)
    for size in ((90, 400), (400, 200), (40, 40)):
        picture = rng.integers(0, 255, (*size, 3), np.uint8)
        boxes, scores = map(np.array, zip(*detector(picture, "red mug"), strict=True))
        assert (boxes[:, :2] >= 0).all() and (boxes[:, 2:] > boxes[:, :2]).all() and (boxes[:, 2:] <= size[::-1]).all()
        assert ((scores >= 0) & (scores <= 1)).all()
        assert scores.tolist() != [candidate.score for candidate in detector(picture, "box " * 50)]
    with pytest.raises(handcast.HandcastError, match="not a SigLIP"):
        OpenVocabularyDetector(str(tmp_path / "proposer"), str(tmp_path / "proposer"))(picture, "mug")


def test_a_colour_counts_only_as_an_adjective():
    picture = np.zeros((20, 40, 3), np.uint8)
    picture[:, :20], picture[:, 20:] = (200, 30, 30), (30, 60, 200)
    left, right = np.array([0, 0, 19, 19.0]), np.array([21, 0, 39, 19.0])
    assert [colour_share(picture, box, "red mug") for box in (left, right)] == [1, 0]
    assert [colour_share(picture, left, words) for words in ("orange", "can of red beans", "mug")] == [None] * 3


def test_on_a_real_photo_the_noun_decides_where_the_hand_goes(real_data):
    try:
        encoder_folder(PROPOSER), encoder_folder(VERIFIER)
    except handcast.HandcastError as error:
        unavailable(str(error))
    video, model = "egodex/stock_unstock_fridge/14.mp4", handcast.load("motion-small")
    photo = track_footage(open_footage(real_data / video, 105).between(0, 1))
    with (real_data / "named-things.csv").open() as file:
        boxes = {row[2]: np.array(row[3:], float).reshape(2, 2) for row in csv.reader(file) if row[0] == video}
    for thing in ("banana", "mango"):
        # The right hand is the nearer one, and goes unless the left is asked for.
        tips = model.predict(photo, text=f"pick up the {thing}").joints[0, :, 1, 4::4].mean(1)
        path = project(photo.intrinsics, tips) / photo.size[::-1]
        assert ((boxes[thing][0] < path) & (path < boxes[thing][1])).all(-1).any()
        future = model.predict(photo, text=f"pick up the {thing}", hand="left", horizon="auto")
        hold = (future.contacts[0, :, 0] > 0.5).any(-1).argmax() + 3
        place = project(photo.intrinsics, future.joints[0, hold, 0, 4::4].mean(0)) / photo.size[::-1]
        assert future.valid[0, hold, 0] and (boxes[thing][0] < place).all() and (place < boxes[thing][1]).all()
    assert model.predict(photo, text="pick up the scissors").target is None

    # The graphs give what transformers does. A small picture has one view.
    small, plain = resize(photo.video[0], (180, 318)), handcast.load("motion-small", dtype=torch.float32)
    for own, expected in zip(*(either.detector(small, "banana") for either in (model, plain)), strict=True):
        assert np.allclose(own.box, expected.box, atol=0.05) and own.score == pytest.approx(expected.score, abs=1e-3)
    futures = (either.predict(replace(photo, text="wave")).joints for either in (model, plain))
    assert np.allclose(*futures, atol=1e-4)
