"""Made-up inputs for tests."""

import h5py
import numpy as np
import torch
from hypothesis import strategies
from scipy.spatial.transform import Rotation

from handcast import Episode
from handcast.geometry import intrinsics_from_fov, rigid
from handcast.hands.model import HandPose
from handcast.hands.registry import hand_model
from handcast.hands.template import template
from handcast.media.video import write_video

seeds = strategies.integers(0, 2**32 - 1)


def random_transform(rng, *batch):
    rotations = Rotation.random(int(np.prod(batch)), rng=rng).as_matrix().reshape(*batch, 3, 3)
    return rigid(rotations, rng.normal(size=(*batch, 3)))


def moving_hands(seed=0, frames=50):
    """Two hands that drift, turn and close in front of a camera at the origin."""
    rng, hand = np.random.default_rng(seed), hand_model()
    time = np.linspace(0, frames / 50, frames)[:, None, None]
    position = [[-0.15, 0.1, 0.45], [0.15, 0.1, 0.45]] + time * rng.normal(0, 0.07, (2, 3))
    turn = Rotation.from_rotvec(([2.0, 0, 0] + time * rng.normal(0, 0.3, (2, 3))).reshape(-1, 3))
    curl = np.sin(time * rng.uniform(0.2, 1, (2, 15)))[..., None] * template().finger_axes[..., 0].repeat(3, 0)
    fingers = Rotation.from_rotvec(-curl.reshape(-1, 3))
    values = (position, turn.as_matrix().reshape(frames, 2, 3, 3), fingers.as_matrix().reshape(frames, 2, 15, 3, 3))
    shape = hand.mean_shape.repeat(2, 1)
    shape[:, :20] *= rng.uniform(0.9, 1.1)
    return hand.joints(shape, HandPose(*(torch.tensor(v, dtype=torch.float32) for v in values))).numpy()


def numbered_frames(frames, size=(48, 64)):
    """Frame i is grey at level 4i, so that a decoded frame tells its own number."""
    return np.broadcast_to(4 * np.arange(frames, dtype=np.uint8)[:, None, None, None], (frames, *size, 3)).copy()


def frame_number(picture):
    return round(float(np.median(picture)) / 4)


def full_episode(seed=0, frames=50):
    """An episode with every input and label that the motion model can use."""
    rng, joints = np.random.default_rng(seed), moving_hands(seed, frames)
    turn = Rotation.from_rotvec(np.linspace(0, 1, frames)[:, None] * rng.normal(0, 0.1, 3))
    contacts = np.zeros((frames, 2, hand_model().vertex_count), bool)
    contacts[frames // 2 :, 1, :100] = True
    return Episode(
        joints,
        T_world_camera=rigid(turn.as_matrix(), np.linspace(0, 1, frames)[:, None] * rng.normal(0, 0.03, 3)),
        intrinsics=intrinsics_from_fov(80, (48, 64)),
        text=["pick up the mug", "push the box"][seed % 2],
        name=f"take-{seed}",
        video=rng.integers(0, 255, (1, 6, 8, 3), np.uint8).repeat(8, 1).repeat(8, 2).repeat(frames, 0),
        contacts=contacts,
        point=joints[-1, 1, 4::4].mean(0),
        point_frame=frames - 1,
        up=[0, -1, 0],
    )


def write_egodex(path, joints=None, video_frames=None, confidence=None, **attributes):
    joints = moving_hands() if joints is None else joints
    names = ["Hand"] + [
        f"{finger}{joint}"
        for finger in ["Thumb", "IndexFinger", "MiddleFinger", "RingFinger", "LittleFinger"]
        for joint in ["Knuckle", "IntermediateBase", "IntermediateTip", "Tip"]
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["camera/intrinsic"] = intrinsics_from_fov(80, (48, 64))
        file["transforms/camera"] = np.tile(np.eye(4, dtype=np.float32), (len(joints), 1, 1))
        for s, side in enumerate(["left", "right"]):
            for j, name in enumerate(names):
                file[f"transforms/{side}{name}"] = rigid(np.eye(3), joints[:, s, j])
            if confidence is not None:
                file[f"confidences/{side}Hand"] = confidence[:, s]
        file.attrs.update(attributes or {"llm_description": "pick up the mug"})
    if video_frames:
        write_video(path.with_suffix(".mp4"), numbered_frames(video_frames), 30)
    return path


def word_tokenizer(special=(), end=None, **options):
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    words = ["[UNK]", "[PAD]", *special, "pick", "push", "mug", "box", "[END]"]
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.add_special_tokens(list(special))
    if end:
        core.post_processor = processors.TemplateProcessing(f"$A {end}", special_tokens=[(end, words.index(end))])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]", **options)
