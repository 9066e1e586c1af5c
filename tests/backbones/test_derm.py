"""Derm Foundation's loader, through TensorFlow, on a small model with the same signature."""

import numpy as np
import pytest

from dermcil.backbones import registry
from dermcil.core.errors import UserError
from dermcil.storage.cache import read_cache
from extraction.fake_backbone import generate_pixels, write_images, write_manifest

tf = pytest.importorskip("tensorflow", reason="needs the derm extra")


def save_model(directory, scale=2.0, output="embedding"):
    """The embedding repeats the image's height, width and scaled mean colour."""
    model = tf.Module()
    model.scale = tf.Variable(scale)

    def embed_png(png):
        image = tf.cast(tf.io.decode_png(png), tf.float32)
        values = [tf.cast(tf.shape(image), tf.float32), model.scale * tf.reduce_mean(image, (0, 1))]
        return tf.tile(tf.concat(values, 0), [1024])

    @tf.function(input_signature=[tf.TensorSpec([1], tf.string, name="inputs")])
    def embed_examples(inputs):
        parsed = tf.io.parse_example(
            inputs, {"image/encoded": tf.io.FixedLenFeature([], tf.string)}
        )
        return {
            output: tf.map_fn(embed_png, parsed["image/encoded"], fn_output_signature=tf.float32)
        }

    tf.saved_model.save(model, str(directory), signatures={"serving_default": embed_examples})
    return directory


def test_model_receives_one_image_per_call_in_rgb_at_its_own_size(tmp_path, cli):
    manifest = write_manifest(tmp_path / "m.csv", write_images(tmp_path, range(9)))
    command = ["embed", manifest, "--backbone", "derm", "-o", tmp_path / "out.h5", "--weights"]
    for scale in (2.0, 3.0):  # other variables under the same name are embedded again
        assert "embedded 9" in cli(*command, save_model(tmp_path / "model", scale))
        cache = read_cache(tmp_path / "out.h5")
        expected = [
            np.tile([12, 16, 3, *scale * generate_pixels(n).mean((0, 1))], 1024) for n in range(9)
        ]
        np.testing.assert_allclose(cache.vectors("final"), expected, rtol=1e-5)
    assert cache.readouts == ("final",)
    assert not tf.config.get_visible_devices("GPU")


def test_another_model_and_a_corrupt_one_are_rejected(tmp_path):
    directory = save_model(tmp_path / "model", output="logits")
    with pytest.raises(UserError, match="not Derm Foundation"):
        registry.load_backbone(registry.resolve_backbone("derm", directory))
    (directory / "saved_model.pb").write_text("<html>")
    with pytest.raises(UserError, match="corrupt"):
        registry.load_backbone(registry.resolve_backbone("derm", directory))
