// Prints what Khronos's validator says of a GLB file, and where three.js puts its bones and skin in each frame.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [modules, path, frames, fps] = process.argv.slice(2);
const load = (name) => import(pathToFileURL(`${modules}/three/${name}`));
const THREE = await load("build/three.module.js");
const { GLTFLoader } = await load("examples/jsm/loaders/GLTFLoader.js");
const bytes = new Uint8Array(readFileSync(path));
const { issues } = await createRequire(`${modules}/`)("gltf-validator").validateBytes(bytes);

const { scene, animations } = await new GLTFLoader().parseAsync(bytes.buffer, "");
const mixer = new THREE.AnimationMixer(scene);
const action = mixer.clipAction(animations[0]).play();
const places = {};
for (let frame = 0; frame < frames; frame++) {
  action.time = frame / fps + 1e-5;
  mixer.update(0);
  scene.updateMatrixWorld(true);
  scene.traverse((node) => {
    const vertex = (_, i) => node.getVertexPosition(i, new THREE.Vector3()).toArray();
    const skin = node.isSkinnedMesh && Array.from({ length: node.geometry.attributes.position.count }, vertex);
    (places[node.name] ??= []).push(skin || node.getWorldPosition(new THREE.Vector3()).toArray());
  });
}
console.log(JSON.stringify({ issues, places, extras: scene.userData }));
