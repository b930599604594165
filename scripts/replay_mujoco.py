"""Replay a retargeted motion in MuJoCo, with physics, and write six of its frames side by side.

pip install mujoco
python scripts/replay_mujoco.py HAND.urdf MOTION.npz PICTURE.png

The base is held still, and a position servo drives each joint. Without a display, set MUJOCO_GL to osmesa or egl.
"""

import sys
from pathlib import Path

import mujoco
import numpy as np
from PIL import Image


def servoed(urdf, names):
    """With collision shapes alone, which is MuJoCo's default for a URDF, and without the meshes that are missing."""
    spec = mujoco.MjSpec.from_file(urdf)
    spec.strippath, spec.compiler.balanceinertia, spec.option.gravity = False, True, [0, 0, 0]
    for mesh in [mesh for mesh in spec.meshes if not Path(urdf).parent.joinpath(mesh.file).is_file()]:
        for element in [*(geom for geom in spec.geoms if geom.meshname == mesh.name), mesh]:
            spec.delete(element)
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    for name in names:
        spec.joint(name).armature = 1e-3
        spec.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT).set_to_position(kp=20, kv=0.3)
    model = spec.compile()
    # Shapes beside a knuckle overlap the palm's in any pose, so only the fingers meet each other.
    is_palm = model.body_weldid[model.geom_bodyid] == 0
    model.geom_contype[is_palm] = model.geom_conaffinity[is_palm] = 0
    return model


if __name__ == "__main__":
    motion = np.load(sys.argv[2])
    own = motion["episode"] == motion["episode"][0]
    names, positions, seconds = motion["joint_names"].tolist(), motion["positions"][own], motion["seconds"][own]
    model = servoed(sys.argv[1], names)
    data, camera, places = mujoco.MjData(model), mujoco.MjvCamera(), [model.joint(n).qposadr[0] for n in names]
    data.qpos[places] = positions[0]
    mujoco.mjv_defaultFreeCamera(model, camera)
    camera.distance, camera.elevation, camera.azimuth = 0.4, -20, 120
    errors, pictures = [], []
    with mujoco.Renderer(model, 240, 240) as renderer:
        for frame, (target, time) in enumerate(zip(positions, seconds, strict=True)):
            data.ctrl = target
            while data.time <= time:
                mujoco.mj_step(model, data)
            errors.append(np.abs(data.qpos[places] - target))
            if frame in np.linspace(0, len(positions) - 1, 6).astype(int):
                renderer.update_scene(data, camera)
                pictures.append(renderer.render())
    Image.fromarray(np.hstack(pictures)).save(sys.argv[3])
    print(f"joints were {np.degrees(errors).mean():.2f}° off, and {np.degrees(errors).max():.1f}° at most")
