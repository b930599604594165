"""First downloads, from a model hub that this file serves on the loopback interface."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlparse

import numpy as np
import pytest
import torch
import transformers as hf
from factories import full_episode, unavailable, word_tokenizer, write_egodex
from huggingface_hub import constants

import handcast
from handcast import HandcastError
from handcast.downloads.hub import PINNED, encoder_folder
from handcast.models.encoders import TextEncoder
from handcast.models.loading import BUNDLED
from handcast.training.presets import RECIPES

NAME, COMMIT = "made/up", "a" * 40
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        server, path = self.server, urlparse(self.path).path
        server.requests.append((self.command, path, self.headers["user-agent"]))
        if "/tree/" in path:
            files = server.files.items()
            body = [{"type": "file", "path": n, "size": len(b), "oid": hashlib.sha1(b).hexdigest()} for n, b in files]
        else:
            body = {"id": NAME, "sha": COMMIT}
        body = server.files[path.split("/", 5)[-1]] if "/resolve/" in path else json.dumps(body).encode()
        stalls = self.command == "GET" and server.stall_at and server.stall_at in path
        self.send_response(200)
        for name, value in {"content-length": len(body), "etag": hashlib.sha1(body).hexdigest()}.items():
            self.send_header(name, str(value))
        self.send_header("x-repo-commit", COMMIT)
        self.end_headers()
        if stalls:
            server.stalled.set()
            server.over.wait(60)
        elif self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    torch.manual_seed(0)
    for part in (hf.BertModel(hf.BertConfig(vocab_size=32, **SIZES)), word_tokenizer()):
        part.save_pretrained(tmp_path / "source")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {path.name: path.read_bytes() for path in (tmp_path / "source").iterdir()}
        server.files |= {"pytorch_model.bin": b"a second copy", "onnx/config.json": b"{}"}
        server.requests, server.stall_at, server.stalled, server.over = [], "", threading.Event(), threading.Event()
        for name, value in {
            "ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HUB_CACHE": tmp_path / "hub",
        }.items():
            monkeypatch.setenv(f"HF_{name}", str(value))
            monkeypatch.setattr(constants, name if name == "ENDPOINT" else f"HF_{name}", str(value))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


def test_a_cache_with_only_the_config_is_filled_and_then_needs_no_network(hub, tmp_path, capsys):
    cache = tmp_path / "hub" / "models--made--up"
    for name, contents in {
        "refs/main": COMMIT.encode(),
        f"snapshots/{COMMIT}/config.json": hub.files["config.json"],
    }.items():
        (cache / name).parent.mkdir(parents=True)
        (cache / name).write_bytes(contents)
    encode = TextEncoder(NAME)
    assert np.array_equal(encode("pick mug"), TextEncoder(str(tmp_path / "source"))("pick mug"))
    assert not np.allclose(encode("pick mug"), encode("push box"))
    assert f"downloading {NAME}" in capsys.readouterr().err
    assert not any("pytorch_model" in path or "onnx" in path or "torch/" in agent for _, path, agent in hub.requests)
    hub.requests.clear()
    TextEncoder(NAME)("pick")
    assert not hub.requests


def test_weights_in_torchs_format_are_fetched_where_there_are_no_others(hub):
    del hub.files["model.safetensors"]
    assert (encoder_folder(NAME) / "pytorch_model.bin").read_bytes() == b"a second copy"


@pytest.mark.parametrize("stall_at", ["/tree/", "tokenizer.json"])
def test_a_stalled_download_gives_up_and_is_never_taken_for_a_whole_one(hub, monkeypatch, stall_at):
    hub.stall_at = stall_at
    with monkeypatch.context() as patch, pytest.raises(HandcastError, match=r"made/up.*nothing arrived for 4 s"):
        patch.setenv("HANDCAST_DOWNLOAD_TIMEOUT", "4")
        encoder_folder(NAME)
    hub.stall_at = ""
    assert (encoder_folder(NAME) / "tokenizer.json").exists()


@pytest.mark.skipif(os.name != "posix", reason="it sends a POSIX signal")
def test_ctrl_c_stops_a_stalled_download(hub):
    hub.stall_at = "model.safetensors"
    code = "import signal; signal.signal(2, signal.default_int_handler); from handcast.downloads.hub import *"
    process = subprocess.Popen([sys.executable, "-c", f"{code}; encoder_folder({NAME!r})"], stderr=subprocess.PIPE)
    assert hub.stalled.wait(50)
    start = time.monotonic()
    process.send_signal(signal.SIGINT)
    assert b"KeyboardInterrupt" in process.communicate()[1] and time.monotonic() - start < 30


def test_the_bundled_models_encoders_are_pinned_and_tell_sentences_apart():
    for path in BUNDLED.glob("motion-*"):
        config = handcast.load(path).config
        assert {config.image_encoder, config.text_encoder, RECIPES["motion-paper-small"].model.vlm} <= set(PINNED)
    try:
        encoder_folder(config.text_encoder)
    except HandcastError as error:
        unavailable(str(error))
    model, past = handcast.load("motion-small", "cpu", detector=False), full_episode()[:1]
    first, second = model.predict([past] * 2, text=["pick up the cup", "push away the box"])
    assert np.abs(first.joints - second.joints).max() > 0.005
    for text in ("拿起杯子", "возьми чашку", "컵을 들어요", "lift the ☕"):
        assert any("cannot read" in caveat for caveat in model.caveats(past, text)), text
    assert any("first 512 tokens" in caveat for caveat in model.caveats(past, "lift " * 600))
    assert not model.unread("Pick up the crème brûlée, then the 2 Tupperware lids!")


def test_onnx_runtime_leaves_no_device_id(tmp_path):
    example = Path(__file__).parent.parent / "examples" / "onnx_forecast.py"
    session = (
        "import onnx.parser, onnxruntime; onnxruntime.InferenceSession(onnx.parser.parse_model("
        "'<ir_version: 9, opset_import: [\"\": 18]> g (float[1] a) => (float[1] b) {b = Abs(a)}').SerializeToString())"
    )
    bare = {k: v for k, v in os.environ.items() if "TELEMETRY" not in k and not k.startswith(("XDG_", "CI"))}
    for start in ("import handcast", f"import runpy; runpy.run_path({str(example)!r})"):
        check = "import os; assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
        subprocess.run(
            [sys.executable, "-c", f"{start}; {check}; {session}"], env=bare | {"HOME": str(tmp_path)}, check=True
        )
        assert not list(tmp_path.iterdir())


def test_an_unreachable_hub_names_the_fix(hub, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HANDCAST_DOWNLOAD_TIMEOUT", "3")
    hub.shutdown()
    hub.server_close()
    path = write_egodex(tmp_path / "0.hdf5", video_frames=50)
    assert "connect to the model hub once" in cli("predict", path, "--out", tmp_path / "a")[2]
