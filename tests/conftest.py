import gc
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from factories import full_episode, tiny_actor, whole_action, word_tokenizer
from hypothesis import settings

import handcast
from handcast.cli import main

settings.register_profile("handcast", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("handcast")
# Their few tests export graphs, download models or start processes.
SLOW_FILES = {"test_onnx", "test_fast_path", "test_detector", "test_processes", "test_live", "test_viewer", "test_docs"}


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Slow files first and small ones last, so that no worker is left with a long file while the other idles."""
    sizes = Counter(item.path for item in items)
    items.sort(key=lambda item: (item.path.stem not in SLOW_FILES, -sizes[item.path], item.path))


def pytest_collection_finish():
    """Training collects garbage after every stage, which need not go through all that was imported."""
    gc.freeze()


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings."""
    folder = Path(os.environ.get("HANDCAST_TEST_DATA", "/nonexistent"))
    folder = folder / "data" if (folder / "data").is_dir() else folder
    if not (folder / "egodex").is_dir():
        pytest.skip("HANDCAST_TEST_DATA does not name the folder of real recordings")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One for the run. Its workers share it, and so export each graph once."""
    folder = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "HANDCAST_CACHE", str((folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "cache")
        )
        yield


@pytest.fixture
def cli(capsys):
    """Run the command line in this process. Gives the exit code, standard output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            code = 0
        except SystemExit as stop:
            code = stop.code
        return (code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def dataset(tmp_path_factory, private_cache):
    return handcast.Dataset.write(tmp_path_factory.mktemp("data") / "made-up", map(full_episode, range(8)))


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory, dataset):
    return handcast.train("motion-tiny", dataset, tmp_path_factory.mktemp("runs") / "tiny", steps=30).parent


@pytest.fixture(scope="session")
def tiny_diffusion(tmp_path_factory, dataset, tiny_run):
    out = tmp_path_factory.mktemp("runs") / "diffusion"
    return handcast.train("motion-tiny", dataset, out, stages=["diffusion"], reuse=tiny_run, steps=20).parent


@pytest.fixture(scope="session")
def published_run(tmp_path_factory, dataset):
    """CoherentHand alone, and the baselines."""
    from handcast.training.presets import RECIPES

    recipe = RECIPES["motion-tiny"].as_published().with_stages(["codebook", "indexer", "flow", "diffusion"])
    return handcast.train(recipe, dataset, tmp_path_factory.mktemp("runs") / "published", steps=30).parent


@pytest.fixture(scope="session")
def actor_run(tmp_path_factory, private_cache):
    episodes = [whole_action(seed) for seed in range(6)]
    return handcast.train(tiny_actor(), episodes, tmp_path_factory.mktemp("runs") / "actor", steps=30).parent


@pytest.fixture(scope="session")
def tiny_model(tiny_run):
    return handcast.load(tiny_run, device="cpu")


@pytest.fixture(scope="session")
def tiny_world(tmp_path_factory, dataset):
    return handcast.train("world-tiny", dataset, tmp_path_factory.mktemp("runs") / "world", steps=6).parent


@pytest.fixture(scope="session")
def dexycb_val(real_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("dexycb") / "val"
    example = Path(__file__).parent.parent / "examples" / "dexycb.py"
    subprocess.run([sys.executable, example, real_data / "dexycb" / "val.npz", out], check=True)
    return handcast.Dataset(out)


@pytest.fixture(scope="session")
def wan(tmp_path_factory):
    """A Wan pipeline's folder, of tiny random models of the real classes."""
    import transformers as hf
    from diffusers import AutoencoderKLWan, WanTransformer3DModel

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("wan")
    statistics = {"latents_mean": [0.1] * 48, "latents_std": [0.5] * 48}
    shape = {"is_residual": True, "in_channels": 12, "out_channels": 12, "patch_size": 2, "scale_factor_spatial": 16}
    AutoencoderKLWan(4, 4, 48, [1, 1, 1, 1], 1, **statistics, **shape).save_pretrained(folder / "vae")
    umt5 = hf.UMT5Config(vocab_size=32, d_model=20, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    hf.UMT5EncoderModel(umt5).save_pretrained(folder / "text_encoder")
    word_tokenizer(end="[END]").save_pretrained(folder / "tokenizer")
    WanTransformer3DModel((1, 2, 2), 2, 12, 48, 48, 20, 256, 32, 2).save_pretrained(folder / "transformer")
    return folder
