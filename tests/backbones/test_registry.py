"""Names, and the messages for weights that cannot be had. The hub is a server on loopback."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from dermcil.backbones import derm, registry
from dermcil.core.errors import UserError
from dermcil.extraction.extract import embed
from extraction.fake_backbone import generate_pixels, write_images, write_manifest


@pytest.mark.parametrize("name", ["CLIP", "", "timm:", "open_clip:ViT-B-32"])
def test_an_unknown_name_gets_the_valid_ones(name):
    with pytest.raises(UserError, match=r"clip, clip-b32, dinov2-small.*timm:<name>"):
        registry.validate_backbone_name(name)


def test_an_unknown_precision_gets_the_valid_ones():
    with pytest.raises(UserError, match="float32"):
        registry.resolve_backbone("clip", precision="float8")


def test_missing_panderm_weights_name_the_file_and_its_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "panderm_bb_data6_checkpoint-499.pth"
    with pytest.raises(UserError, match=rf"Download {name}.*SiyuanYan1/PanDerm.*weights/"):
        registry.validate_backbone("panderm-base")
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights" / name).write_bytes(b"abc")
    recipe = registry.resolve_backbone("panderm-base").recipe
    assert recipe["weights"].startswith("sha256:ba7816bf8f01cfea")  # the standard's test vector
    assert name not in str(recipe)


def test_a_missing_extra_names_the_command(monkeypatch):
    monkeypatch.setattr(derm, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="needs TensorFlow"):
        registry.validate_backbone("derm")


def test_half_a_saved_model_is_rejected(monkeypatch, tmp_path):
    monkeypatch.setattr(derm, "find_spec", lambda name: True)
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(UserError, match="not a whole SavedModel"):
        registry.validate_backbone("derm", tmp_path)


@pytest.mark.parametrize(
    ("status", "code", "call", "message"),
    [
        (401, "GatedRepo", "registry.validate_backbone('derm')", "gated. Accept its terms at"),
        (
            404,
            "RepoNotFound",
            "hub.resolve_weights_path(registry.resolve_backbone('clip').weights)",
            "--weights",
        ),
    ],
)
def test_a_hub_error_gets_a_hint(tmp_path, status, code, call, message):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_HEAD

    (tmp_path / "tensorflow.py").touch()  # in the working directory, so it counts as installed
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        command = [sys.executable, "-c", f"from dermcil.backbones import hub, registry; {call}"]
        run = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        server.shutdown()
    assert message in run.stderr.partition("dermcil.core.errors.UserError: ")[2]


PLUGIN = """
import numpy as np
from dermcil.backbones.specs import BackboneRunner

class MeanColour(BackboneRunner):
    def prepare_image(self, image):
        return np.asarray(image, np.float32).mean((0, 1))

    def __call__(self, inputs):
        return SCALE * np.stack(inputs)

SCALE = 1
"""


def test_a_plugin_backbone_embeds_and_an_edit_changes_its_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    source = tmp_path / "colour_backbone.py"
    source.write_text(PLUGIN)
    manifest = write_manifest(tmp_path / "m.csv", write_images(tmp_path, range(3)))
    cache = embed(manifest, "colour_backbone:MeanColour", tmp_path / "out.h5")
    expected = [generate_pixels(number).mean((0, 1)) for number in range(3)]
    np.testing.assert_allclose(cache.vectors("final"), expected, rtol=1e-5)
    source.write_text(PLUGIN.replace("SCALE = 1", "SCALE = 2"))
    assert registry.resolve_backbone("colour_backbone:MeanColour").recipe != cache.recipe
    with pytest.raises(UserError, match="must be a subclass of"):
        registry.load_backbone(registry.resolve_backbone("colour_backbone:SCALE"))
    with pytest.raises(UserError, match="Cannot find the module 'missing'"):
        registry.resolve_backbone("missing:MeanColour")


@pytest.mark.parametrize(
    "output", ["(x, None)", "x[1:]", "x[0]", "{'layers': x[:, None]}", "{'final': x, 'pooled': x}"]
)
def test_a_plugin_backbone_with_invalid_output_is_rejected(tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "invalid_backbone", raising=False)
    source = PLUGIN.replace(
        "return SCALE * np.stack(inputs)", f"x = np.stack(inputs); return {output}"
    )
    (tmp_path / "invalid_backbone.py").write_text(source)
    manifest = write_manifest(tmp_path / "m.csv", write_images(tmp_path, range(3)))
    with pytest.raises(UserError, match=r"must return an N × d array.* N = 3 images"):
        embed(manifest, "invalid_backbone:MeanColour", tmp_path / "out.h5")


@pytest.mark.parametrize("has_weights", [False, True])
def test_an_edit_of_a_plugins_helper_changes_its_recipe(tmp_path, monkeypatch, has_weights):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "helped_backbone.py").write_text(f"import first_helper\n{PLUGIN}")
    (tmp_path / "first_helper.py").write_text("import helped_backbone, second_helper")
    weights = tmp_path / "first_helper.py" if has_weights else None
    recipes = []
    for scale, other in ((1, 1), (1, 2), (2, 2)):
        (tmp_path / "second_helper.py").write_text(f"SCALE = {scale}")
        (tmp_path / "unrelated.py").write_text(f"SCALE = {other}")
        recipes.append(registry.resolve_backbone("helped_backbone:MeanColour", weights).recipe)
    assert recipes[0] == recipes[1] != recipes[2]
