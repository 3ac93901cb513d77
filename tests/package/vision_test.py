import copy
import json
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tachy
from toys import assert_same, c_function, tensors_in

OPTIONS = {"batch_size": 16, "augment": False, "learning_rate": 0.05}


def tinted(count, seed):
    """Noise, with the channel of the label brighter."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=count)
    images = rng.integers(128, size=(count, 8, 8, 3)) + 100 * np.eye(3, dtype=int)[labels][:, None, None]
    return images.astype(np.uint8), labels


def test_a_wide_resnet_learns_and_takes_images_in_any_form():
    images, labels = tinted(40, 1)
    net = tachy.WideResNet(10, 1, epochs=6, **OPTIONS).fit(*tinted(96, 0), eval_data=(images, labels))
    assert net.evaluation["accuracy"] == (net.predict(images) == labels).mean() > 0.9
    logits = net.logits(images)
    floats = images.transpose(0, 3, 1, 2) / 255
    np.testing.assert_allclose(net.logits(floats), logits, atol=1e-4)

    net.save("m.safetensors")
    np.testing.assert_array_equal(tachy.load("m.safetensors").logits(images.tolist()), logits)
    net.export_onnx("m.onnx")
    (theirs,) = onnxruntime.InferenceSession("m.onnx").run(None, {"images": floats.astype(np.float32)})
    np.testing.assert_allclose(theirs, logits, atol=1e-4)
    net.export_c("m.c")
    np.testing.assert_allclose(c_function("m", "forward", 3)(floats[0]), logits[0], atol=1e-4)
    net.export_c("larger.c", image_size=(9, 12))
    assert "image: float32 [3, 9, 12]" in Path("larger.c").read_text()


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
        (lambda x, y: (x, y.astype(str)), "non-negative integers"),
        (lambda x, y: (x.reshape(16, -1), y), "3 or 4 axes"),
        (lambda x, y: (x * np.nan, y), "NaN"),
        (lambda x, y: (x.astype(int) * 9, y), "from 0 to 255"),
        (lambda x, y: (x.astype(float), y), "divide them by 255"),
        (lambda x, y: (x * -1e300, y), "from 0 to 1"),
        (lambda x, y: (x[:, :3], y), "give channels_last"),
    ],
)
def test_the_error_for_bad_data_names_the_cause(change, cause):
    with pytest.raises(tachy.InputError, match=cause):
        tachy.WideResNet(10, 1, max_steps=1).fit(*change(*tinted(16, 0)))


def test_the_error_for_weights_of_another_network_lists_their_names():
    shapes = {"conv1.weight": [1, 1, 1, 1], "layer1.0.bn1.bias": [1], "fc.weight": [1, 1]}
    entries = {
        name: {"dtype": "F32", "shape": shape, "data_offsets": [4 * i, 4 * i + 4]}
        for i, (name, shape) in enumerate(shapes.items())
    }
    header = json.dumps(entries).encode()
    Path("resnet.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(12))
    with pytest.raises(tachy.InputError, match=r"found: conv1\.weight, fc\.weight, layer1\.0\.bn1\.bias"):
        tachy.load("resnet.safetensors")


def small(**options):
    return tachy.WideResNet(10, 1, **{"max_steps": 2, "batch_size": 16, "threads": 1} | options)


def wedges(channels):
    """Triangles anywhere in the image, which point left (class 0) or right."""
    rng = np.random.default_rng(0)
    images = np.zeros((32, 12, 12, channels), np.uint8)
    for image, (top, left) in zip(images, rng.integers(1, 6, size=(32, 2)), strict=True):
        wedge = abs(np.arange(5) - 2)[:, None] <= np.arange(5) / 2
        image[top : top + 5, left : left + 5] = wedge[..., None] * rng.integers(100, 256, size=channels)
    images[1::2] = images[1::2, :, ::-1]
    return images, np.arange(32) % 2


@pytest.mark.parametrize(
    ("data", "flip"), [(wedges(1), "none"), (wedges(3), "none"), (tinted(200, 0), "horizontal")]
)
def test_images_are_flipped_only_where_that_keeps_the_label(data, flip):
    small().fit(*data, out="run")
    assert f'flip = "{flip}"' in Path("run/config.toml").read_text()
    logits = {each: small(flip=each).fit(*data).logits(data[0]) for each in ("none", "horizontal")}
    assert not np.array_equal(*logits.values())
    np.testing.assert_array_equal(tachy.load("run", threads=1).logits(data[0]), logits[flip])


def test_training_images_in_eval_data_are_reported_as_such():
    images, labels = tinted(24, 0)
    with pytest.warns(UserWarning, match="training accuracy"):
        net = small().fit(images[:20], labels[:20], eval_data=(images[16:], labels[16:]), out="run")
    assert net.evaluation["training_samples"] == 4
    assert "training data" in Path("run/summary.json").read_text()
    net.fit(images[:16], labels[:16], eval_data=(images[16:], labels[16:]))
    assert "training_samples" not in net.evaluation


def test_training_that_cannot_fit_in_memory_is_refused():
    with pytest.raises(tachy.InputError, match="not enough memory for this training"):
        small(classes=10**12).fit(*tinted(16, 0))


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_predicts_and_trains_like_the_original_and_independently(clone):
    data = tinted(16, 0)
    net = clone(small(dropout=0.3)).fit(*data, eval_data=tinted(8, 1))
    copied, before = clone(net), net.logits(data[0])
    assert (copied.steps, copied.metrics, copied.evaluation) == (net.steps, net.metrics, net.evaluation)
    net.fit(*data)
    np.testing.assert_array_equal(copied.logits(data[0]), before)
    np.testing.assert_array_equal(copied.fit(*data).logits(data[0]), net.logits(data[0]))


@pytest.mark.parametrize("name", ["learning_rate", "epochs", "depth", "channels_last"])
def test_assigning_to_an_option_is_refused(name):
    with pytest.raises(AttributeError, match=name):
        setattr(small(), name, 1)


def test_seed_none_draws_a_random_seed_and_records_it():
    data = tinted(16, 0)
    first = small(seed=None).fit(*data, out="run", callback=lambda net: False)
    assert first.options["seed"] != small(seed=None).options["seed"]
    assert f"seed = {first.options['seed']}\n" in Path("run/config.toml").read_text()
    resumed = small(seed=None).fit(*data, out="run", resume=True)
    unbroken = small(seed=first.options["seed"]).fit(*data)
    np.testing.assert_array_equal(resumed.logits(data[0]), unbroken.logits(data[0]))


@pytest.mark.parametrize("out", [None, "run"])
def test_a_callback_sees_the_latest_evaluation(out):
    held_out, seen, fresh = tinted(8, 1), [], []

    def watch(net):
        seen.append(net.evaluation)
        fresh.append(net.evaluate(*held_out))

    net = small().fit(*tinted(16, 0), eval_data=held_out)
    net.fit(*tinted(16, 0), eval_data=held_out, eval_every=2, max_steps=5, callback=watch, out=out)
    assert [seen[0], seen[2], seen[4], net.evaluation] == [{}, fresh[1], fresh[3], fresh[4]]
    with pytest.raises(tachy.InputError, match="eval_data"):
        net.fit(*tinted(16, 0), eval_every=2)


def test_a_classifier_keeps_its_precision_beside_another():
    data = tinted(16, 0)
    net = small().fit(*data)
    before = net.logits(data[0])
    other = small(precision="bf16").fit(*data)
    assert not np.array_equal(other.logits(data[0]), before)
    np.testing.assert_array_equal(net.logits(data[0]), before)
