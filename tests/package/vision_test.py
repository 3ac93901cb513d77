import numpy as np
import onnxruntime
import pytest
import tachy
from toys import assert_same, tensors_in

OPTIONS = {"batch_size": 16, "augment": False, "learning_rate": 0.05}


def tinted(count, seed):
    """Noise, with the channel of the label brighter."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=count)
    images = rng.integers(128, size=(count, 8, 8, 3)) + 100 * np.eye(3, dtype=int)[labels][:, None, None]
    return images.astype(np.uint8), labels


def test_it_learns_and_takes_images_in_any_form():
    images, labels = tinted(40, 1)
    net = tachy.WideResNet(10, 1, epochs=6, **OPTIONS).fit(*tinted(96, 0), eval_data=(images, labels))
    assert net.evaluation["accuracy"] == (net.predict(images) == labels).mean() > 0.9
    logits = net.logits(images)
    reals = images.transpose(0, 3, 1, 2) / 255
    np.testing.assert_allclose(net.logits(reals), logits, atol=1e-4)

    net.save("m.safetensors")
    np.testing.assert_array_equal(tachy.load("m.safetensors").logits(images.tolist()), logits)
    net.export_onnx("m.onnx")
    (theirs,) = onnxruntime.InferenceSession("m.onnx").run(None, {"images": reals.astype(np.float32)})
    np.testing.assert_allclose(theirs, logits, atol=1e-4)


def test_a_resumed_fit_has_the_bits_of_an_unbroken_one():
    data = tinted(48, 0)
    options = OPTIONS | {"epochs": 2, "augment": True}
    tachy.WideResNet(10, 1, **options).fit(*data, out="whole")
    assert (
        tachy.WideResNet(10, 1, **options).fit(*data, out="cut", callback=lambda net: net.steps < 4).steps
        == 4
    )
    tachy.WideResNet(10, 1, **options).fit(*data, out="cut", resume=True)
    assert_same(tensors_in("whole/model.safetensors"), tensors_in("cut/model.safetensors"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, y: (x, y[1:]), "one label for each"),
        (lambda x, y: (x, y - 1), "label"),
        (lambda x, y: (x, y.astype(str)), "whole numbers"),
        (lambda x, y: (x.reshape(16, -1), y), "3 or 4 axes"),
        (lambda x, y: (x * np.nan, y), "NaN"),
        (lambda x, y: (x.astype(int) * 9, y), "from 0 to 255"),
        (lambda x, y: (x.astype(float), y), "divide them by 255"),
        (lambda x, y: (x[:, :3], y), "give channels_last"),
    ],
)
def test_bad_data_is_named(change, cause):
    with pytest.raises(tachy.InputError, match=cause):
        tachy.WideResNet(10, 1, max_steps=1).fit(*change(*tinted(16, 0)))
