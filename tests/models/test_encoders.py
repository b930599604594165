"""The paper's encoders and the small recipe's, as tiny random models of their real classes."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers as hf
from factories import word_tokenizer

import handcast
from handcast.models.encoders import ImageEncoder, TextEncoder, VisionLanguageEncoder
from handcast.training.features import Features
from handcast.training.presets import RECIPES

SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = SMALL | {"image_size": 32, "patch_size": 8}
SPECIAL = [
    "<|image_pad|>",
    "<|vision_start|>",
    "<|vision_end|>",
    "<image>",
    "<fake_token_around_image>",
    "<global-img>",
]
TEXT = SMALL | {"vocab_size": 32, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
PICTURES = np.random.default_rng(0).integers(0, 255, (2, 60, 90, 3), np.uint8)


def chat(image):
    return "{% for part in messages[0].content %}{{ part.text or '" + image + "' }} {% endfor %}"


def tokenizer(**options):
    return word_tokenizer(SPECIAL, **options)


def qwen():
    rope = {"rope_type": "default", "mrope_section": [2, 1, 1], "rope_theta": 1e4}
    config = hf.Qwen2_5_VLConfig(
        text_config=TEXT | {"num_key_value_heads": 2, "rope_parameters": rope},
        vision_config={"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 16},
        image_token_id=2,
        vision_start_token_id=3,
        vision_end_token_id=4,
    )
    words = tokenizer(chat_template=chat("<|vision_start|><|image_pad|><|vision_end|>"))
    return hf.Qwen2_5_VLForConditionalGeneration(config), words, hf.Qwen2VLImageProcessorPil()


def smolvlm():
    text = TEXT | {"model_type": "llama"}
    config = hf.Idefics3Config(vision_config=VISION, text_config=text, image_token_id=5, pad_token_id=1)
    images = hf.Idefics3ImageProcessorPil(size={"longest_edge": 32}, max_image_size={"longest_edge": 32})
    processor = hf.Idefics3Processor(images, tokenizer(), image_seq_len=4, chat_template=chat("<image>"))
    return hf.Idefics3ForConditionalGeneration(config), processor


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("encoders")
    clip = hf.CLIPConfig(text_config=TEXT, vision_config=VISION, projection_dim=12)
    for name, parts in {
        "deit": (hf.DeiTForImageClassificationWithTeacher(hf.DeiTConfig(**VISION)), hf.DeiTImageProcessorPil()),
        "dino": (hf.Dinov2Model(hf.Dinov2Config(**VISION)), hf.BitImageProcessorPil()),
        "clip": (hf.CLIPModel(clip), tokenizer(), hf.CLIPImageProcessorPil()),
        "bert": (hf.BertModel(hf.BertConfig(**TEXT)), tokenizer()),
        "qwen": qwen(),
        "smolvlm": smolvlm(),
    }.items():
        for part in parts:
            part.save_pretrained(folder / name)
    return lambda name: str(folder / name)


@pytest.mark.parametrize("name", ["deit", "dino", "clip"])
def test_image_encoders_give_a_pooled_vector_and_the_patches(saved, name):
    features = ImageEncoder(saved(name), 32)(PICTURES)
    assert features.shape == (2, 1 + 16, 16) and not np.allclose(*features)


@pytest.mark.parametrize(("name", "width"), [("clip", 12), ("bert", 16)])
def test_text_encoders_take_text_of_any_length(saved, name, width):
    encode = TextEncoder(saved(name))
    assert encode("pick " * 2000).shape == (width,)
    assert not np.allclose(encode("pick mug"), encode("push box"))


@pytest.mark.parametrize("name", ["qwen", "smolvlm"])
def test_vlm_states_follow_the_picture_and_the_text(saved, name):
    encode = VisionLanguageEncoder(saved(name))
    states = encode(PICTURES[0], "pick mug")
    assert states.shape[1] == 16
    assert not np.array_equal(states, encode(PICTURES[1], "pick mug"))
    assert not np.array_equal(states, encode(PICTURES[0], "push box"))
    assert np.isfinite(encode(PICTURES[0], "<image> <|image_pad|> {text}")).all()


def test_training_with_the_papers_encoders_and_predicting_without_the_vlm(saved, dataset, tmp_path, monkeypatch):
    recipe = RECIPES["motion-tiny"]
    config = replace(recipe.model, image_encoder=saved("deit"), text_encoder=saved("clip"), vlm=saved("qwen"))
    model = handcast.load(handcast.train(replace(recipe, model=config), dataset, tmp_path / "run", steps=2))
    data = model.config.data
    assert (data.width("image"), data.width("text"), data.vlm_width) == (16 + 64, 12, 16)
    monkeypatch.delattr(VisionLanguageEncoder, "__call__")
    assert np.isfinite(model.predict(dataset[0][:13]).joints).all()


def test_another_encoder_size_or_crop_is_another_cache_entry(saved, dataset):
    config, episode = RECIPES["motion-tiny"].model, dataset[0]
    cropped = replace(episode, video=replace(episode.video, crop=(0, 0, 32, 32)))
    cases = [
        (config, episode),
        (config, cropped),
        (replace(config, image_size=16), episode),
        (replace(config, image_encoder=saved("dino")), episode),
    ]
    assert len({Features(c, 15).picture(e, 0)["image"].tobytes() for c, e in cases}) == len(cases)


def test_a_missing_encoder_is_named(tmp_path):
    with pytest.raises(handcast.HandcastError, match="could not load the encoder"):
        TextEncoder(str(tmp_path))("pick")


@pytest.mark.parametrize(
    ("name", "lost", "message"),
    [
        ("bert", "tokenizer*", "no vocabulary"),
        ("clip", "tokenizer*", "no vocabulary"),
        ("qwen", "*.jinja", "chat template"),
    ],
)
def test_an_encoder_that_lacks_a_file_is_refused(saved, tmp_path, name, lost, message):
    folder = str(shutil.copytree(saved(name), tmp_path / name, ignore=shutil.ignore_patterns(lost)))
    with pytest.raises(handcast.HandcastError, match=message):
        VisionLanguageEncoder(folder)(PICTURES[0], "pick") if name == "qwen" else TextEncoder(folder)("pick")


def test_features_follow_the_files_in_an_encoders_folder(saved, dataset, tmp_path):
    folder = shutil.copytree(saved("bert"), tmp_path / "bert")
    config = replace(RECIPES["motion-tiny"].model, text_encoder=str(folder))
    before = Features(config, 15).text(dataset[0], "pick mug")
    words = folder / "tokenizer.json"
    words.write_text(words.read_text().replace('"mug"', '"beaker"'))
    assert not np.allclose(Features(config, 15).text(dataset[0], "pick mug"), before)
    assert 'cannot read "mug"' in Features(config, 15).unread("pick mug")[0]


def test_a_tokenizer_that_is_written_in_python_reads_a_sentence(tmp_path):
    config = hf.BertConfig(vocab_size=400, hidden_size=8, num_attention_heads=1, max_position_embeddings=9)
    for part in (hf.BertModel(config), hf.ByT5Tokenizer()):
        part.save_pretrained(tmp_path)
    encode = TextEncoder(str(tmp_path))
    assert encode.tokens("pick up the mug").tolist() == [*(3 + byte for byte in b"pick up "), 1]
    assert not np.allclose(encode("pick"), encode("push"))
