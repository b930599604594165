"""Made-up inputs for tests."""

import json
import os
import pickle
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from hypothesis import strategies
from scipy.spatial.transform import Rotation

from handcast import Episode, Prediction
from handcast.data.target import Target
from handcast.geometry import intrinsics_from_fov, rigid, transform_points, unproject
from handcast.hands.model import HandPose
from handcast.hands.registry import hand_model
from handcast.hands.template import template
from handcast.media.video import write_video
from handcast.models.handworld.config import HandWorldConfig
from handcast.models.motion.carrying import with_thing
from handcast.models.world_base.config import Tower

seeds = strategies.integers(0, 2**32 - 1)
_TOWER = Tower(24, 2, 32)
TINY_HANDWORLD = HandWorldConfig(
    size=(32, 64), latent_size=(2, 4), frames=17, layers=2, hint_layers=(0,), video=_TOWER, action=_TOWER, text_width=20
)
_LAYER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TINY_VISION = _LAYER | {"image_size": 64, "patch_size": 16}
TINY_TEXT = _LAYER | {"vocab_size": 16, "max_position_embeddings": 16}


def unavailable(why):
    """For what has to be downloaded. CI has a network, so there a skip would hide a fault."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


@contextmanager
def random_devices():
    """The device that each draw from a generator asks for; None where it leaves that to the default."""
    devices = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if (kwargs or {}).get("generator") is not None:
                devices.append(kwargs.get("device"))
            return function(*args, **(kwargs or {}))

    with Watch():
        yield devices


@contextmanager
def interrupted_training():
    """Ctrl+C at the third step of the third stage, which training must reach."""
    from handcast.training.loop import Loop

    descend = Loop._descend

    def broken(loop, model, optimiser, stage, position, batches):
        if position[:2] == (2, 3):
            raise KeyboardInterrupt
        return descend(loop, model, optimiser, stage, position, batches)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_descend", broken)
        yield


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
        object_points=joints[-1, 1, 4::4].mean(0) + rng.uniform(-0.03, 0.03, (40, 3)),
        up=[0, -1, 0],
    )


def scripted_lift():
    """A forecast of 12 frames, in which the right hand comes to a green thing, holds it from frame 4, and lifts it."""
    picture, K = np.full((1, 48, 64, 3), 90, np.uint8), intrinsics_from_fov(60, (48, 64))
    picture[0, 28:37, 28:37] = 20, 200, 20
    target = Target(unproject(K, np.array([32.0, 32]), 0.5), "thing", [27.5, 27.5, 36.5, 36.5], 0.9, [0.08, 0.08])
    frames, joints = np.arange(-1, 12), moving_hands(0, 1).repeat(13, 0)
    joints += target.point - joints[0, 1, 4::4].mean(0)
    joints[:, 1, :, 0] += 0.025 * (4 - frames).clip(0)[:, None]
    joints[:, 1, :, 1] -= 0.02 * (frames - 5).clip(0)[:, None]
    contacts = np.zeros((1, 12, 2, hand_model().vertex_count), np.float32)
    contacts[:, 4:, 1, :9] = 0.9
    cameras, rotations = np.tile(np.eye(4), (1, 12, 1, 1)), np.tile(np.eye(3), (1, 12, 2, 1, 1))
    seen = Episode(joints[:1], video=picture, intrinsics=K)
    hands = Prediction(joints[None, 1:], np.ones((1, 12, 2), bool), contacts, cameras, rotations, 30, seen)
    return replace(with_thing(hands, target, None), target=target, ends=np.array([12]))


def whole_action(seed=0):
    """It also says where the thing goes, and when that is done."""
    episode = full_episode(seed, 70)
    point, destination = episode.joints[[35, 60], 1, 4::4].mean(1)
    return replace(episode, point=point, point_frame=35, destination=destination, end_frame=60)


def tiny_actor(**changes):
    from handcast.training.presets import RECIPES

    small, tiny = RECIPES["motion-small"], RECIPES["motion-tiny"]
    model, stage = tiny.model.as_published().with_actor(), replace(small.stages[0], batch=8, learning_rate=1e-3)
    return replace(small, model=model, stages=(stage,), validation_examples=16, **changes)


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
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]", unk_token="[UNK]", **options)


def tiny_owl(kind):
    import transformers as hf

    config = getattr(hf, f"{kind}Config")(text_config=TINY_TEXT, vision_config=TINY_VISION, projection_dim=32)
    model = getattr(hf, f"{kind}ForObjectDetection")(config)
    torch.nn.init.zeros_(model.box_head.dense2.weight)  # Each box is its patch.
    return model


def tiny_siglip():
    import transformers as hf

    return hf.SiglipModel(hf.SiglipConfig(text_config=TINY_TEXT, vision_config=TINY_VISION))


def saved_encoder(model, folder):
    import transformers as hf

    model.save_pretrained(folder)
    word_tokenizer(end="[END]").save_pretrained(folder)
    hf.ViTImageProcessorPil().save_pretrained(folder)
    return str(folder)


def logged_losses(run, stage):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return [event.value for event in EventAccumulator(str(run / "logs" / stage)).Reload().Scalars("train/loss")]


def write_holoassist(folder, name="R1-Cam", frames=60, video_fps=None, extra_columns=0, newline="\n"):
    """A recording whose rows start half a second after its video. Returns the episode that it holds."""
    episode, export, origin = full_episode(0, frames), folder / name / "Export_py", 637928148099658161
    ticks = [(i / 30, origin + 5_000_000 + round(i * 1e7 / 30)) for i in range(frames)]
    (export / "Hands").mkdir(parents=True)
    (export / "Video").mkdir()

    def write(path, rows):
        (export / path).write_text("".join("\t".join(map(str, row)) + newline for row in rows), newline="")

    # Forward, left and up are our z, −x and −y.
    cameras = episode.T_world_camera[:, :, [2, 0, 1, 3]] * [1, -1, -1, 1]
    write("Video/Pose_sync.txt", ([*time, *pose.ravel()] for time, pose in zip(ticks, cameras, strict=True)))
    write("Video/VideoMp4Timing.txt", [[origin], [ticks[-1][1]]])
    write("Video/Intrinsics.txt", [[*intrinsics_from_fov(80, (96, 128)).ravel(), 0, 0, 128, 96]])
    theirs = [0, 0, 1, 2, 3, 4, *(j for base in (5, 9, 13, 17) for j in (0, *range(base, base + 4)))]
    for side, title in enumerate(("Left", "Right")):
        poses = rigid(np.eye(3), episode.joints[:, side, theirs]).reshape(frames, -1)
        rows = [[*time, *[1] * (1 + extra_columns), *pose, *[1] * 52] for time, pose in zip(ticks, poses, strict=True)]
        if title == "Left":
            rows[5], rows[6][-26:] = [*ticks[5], 0], [0] * 26
        write(f"Hands/{title}_sync.txt", rows)
    if video_fps:
        write_video(export / "Video_compress.mp4", numbered_frames(round((frames / 30 + 0.5) * video_fps)), video_fps)
    events = [
        {"label": "Narration", "start": 0, "end": 2, "attributes": {}},
        {
            "label": "Fine grained action",
            "start": 1.0,
            "end": 2.0,
            "attributes": {"Verb": "grab", "Adjective": "none", "Noun": "sd_card"},
        },
        {
            "label": "Fine grained action",
            "start": 9.0,
            "end": 9.5,
            "attributes": {"Verb": "lift", "Adjective": "red", "Noun": "lid"},
        },
    ]
    (folder / f"{name}.json").write_text(json.dumps({"video_name": name, "taskType": "setup", "events": events}))
    return episode


def write_latentact(folder, files=2, clips=6, frames=34, hololens=False):
    """Its `downloads` folder. Returns the clips' episodes. With `hololens`, the camera's motion is in those axes."""
    made = []
    for file in range(files):
        lists, features = defaultdict(list), [{}, {}]
        for seed in range(file * clips, (file + 1) * clips):
            made.append(episode := full_episode(seed, frames))
            rng, to_camera = np.random.default_rng(seed), np.linalg.inv(episode.T_world_camera)
            tips = transform_points(to_camera, episode.joints[:, 1, 4::4])
            joints = episode.joints[:, 1:]
            if hololens:  # Forward, left and up are our z, −x and −y.
                axes = np.eye(4)[:, [2, 0, 1, 3]] * [1, -1, -1, 1]
                joints, to_camera = transform_points(to_camera[:, None], joints), axes.T @ to_camera @ axes
                joints = transform_points(np.linalg.inv(to_camera)[:, None], joints)
            clip = {
                "joints_ref": joints,
                "rel_c2c": to_camera,
                "thetas": rng.normal(size=(frames, 16, 3)),
                "betas": rng.normal(size=(frames, 10)),
                "cam_t": rng.normal(size=(frames, 1, 3)),
                "names": f"R{seed}-Cam",
                "ranges": (3, 2 + frames),
                "tasks": f"verb{seed % 4} noun_{seed % 5}",
                "contacts": [np.zeros((0, 3)), *tips[1:]],
                "contact_maps": [np.arange(778.0) < 50 * min(frame, 1) for frame in range(frames)],
            }
            for key, value in clip.items():
                lists[key].append(value)
            for by_name in features:
                vectors = {
                    "tf_feat": rng.normal(size=(frames, 768)),
                    "text_feat": np.tile(rng.normal(size=512), (frames, 1)),
                }
                by_name[clip["names"]] = {clip["ranges"]: vectors}
        numbers = f"{10 * file:04d}_{10 * file + 10:04d}"
        paths = (
            f"holo_contact_dir/contact_{numbers}_fix",
            *(f"holo_video{k}_feats/holo_feats_{numbers}" for k in ("", "_inpaint")),
        )
        for path, contents in zip(paths, (dict(lists), *features), strict=True):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / f"{path}.pkl").write_bytes(pickle.dumps(contents))
    return made


def write_hand_urdf(
    path, fingers=4, side="right", wrist=False, coupled=False, marked=True, pose=None, order=None, size=1.3
):
    """The built-in hand as a robot, whose finger n has the links fn_0 to fn_3, and fn_end if its tip is `marked`."""
    mirror, pose = np.array([1 if side == "right" else -1, 1, 1]), np.eye(4) if pose is None else pose
    joints, lines = size * template().joints * mirror, ['<link name="root"/>']

    def joint(parent, child, place, axis=None, limits=(-0.3, 1.7), rpy=(0, 0, 0), more=""):
        xyz, rpy, axis = (" ".join(map(str, x)) for x in (place, rpy, () if axis is None else axis))
        more += f'<axis xyz="{axis}"/><limit lower="{limits[0]}" upper="{limits[1]}" velocity="4" effort="1"/>' * bool(
            axis
        )
        shape = '<visual><geometry><mesh filename="package://gone/a.stl"/></geometry></visual>'
        lines.append(
            f'<link name="{child}">{shape}</link><joint name="{child}" type="{"revolute" if axis else "fixed"}">'
            f'<parent link="{parent}"/><child link="{child}"/><origin xyz="{xyz}" rpy="{rpy}"/>{more}</joint>'
        )

    turn = Rotation.from_matrix(pose[:3, :3]).as_euler("xyz")
    joint("root", "wrist", pose[:3, 3], (1, 0, 0) if wrist else None, (-0.5, 0.9), turn)
    joint("wrist", "palm", (0, 0, 0))
    for n in range(fingers) if order is None else order:
        bones = np.diff(joints[[0, *range(1 + 4 * n, 5 + 4 * n)]], axis=0)
        curl, _, lean = template().finger_axes[n].T * -mirror * mirror[0]
        joint("palm", f"f{n}_0", bones[0], lean, (-0.4, 0.4) if n else (-1.3, 1.3))
        for k, place in enumerate([(0, 0, 0), *bones[1:3]], 1):
            mimic = f'<mimic joint="f{n}_2" multiplier="0.8" offset="0.02"/>' * bool(coupled and k == 3)
            joint(f"f{n}_{k - 1}", f"f{n}_{k}", place, curl, more=mimic)
        if marked:
            joint(f"f{n}_3", f"f{n}_end", bones[3])
    path.write_text(f'<robot name="made up">{"".join(lines)}</robot>')
    return path
