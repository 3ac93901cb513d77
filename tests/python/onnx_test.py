"""ONNX Runtime gives tachy's results, actions and logits. Usage: onnx_test.py REFERENCE GOLDEN_FOLDER"""

import json
import shutil
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

try:
    import numpy as np
    import onnx
    import onnxruntime
except ImportError:
    print("skipped: there is no onnx or no onnxruntime; see requirements.txt")
    sys.exit(77)

REFERENCE, GOLDEN = sys.argv[1:]
OFF_POLICY = "--steps 120 --learning-starts 50 --batch-size 16 --learning-rate 3e-3"
ON_POLICY = "--steps 256 --n-steps 64"
DQN = f"{OFF_POLICY} --train-freq 1"


def open_session(path: Path) -> onnxruntime.InferenceSession:
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options)


def parse_arrays(text: str) -> list[np.ndarray]:
    fields = (array.split(":") for array in text.split(";"))
    return [np.array(x.split(), float).astype(dtype).reshape(json.loads(shape)) for dtype, shape, x in fields]


class Export(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.rng = np.random.default_rng(0)

    def tachy(self, arguments: str, stdin: bytes = b"") -> bytes:
        done = subprocess.run(
            [REFERENCE, *arguments.split()], cwd=self.folder, input=stdin, capture_output=True, check=False
        )
        self.assertEqual(done.returncode, 0, done.stderr.decode())
        return done.stdout

    def train(self, field: str, flags: str) -> None:
        self.tachy(f"{field} train {flags} --out run --overwrite --threads 1 --quiet")

    def export(self, kind: str, run: str = "run") -> None:
        self.kind, self.run_name = kind, run
        self.assertIn(f"wrote the {kind}", self.tachy(f"export {run} --out out.onnx").decode())
        self.session = open_session(self.folder / "out.onnx")
        self.metadata = self.session.get_modelmeta().custom_metadata_map

    def signature(self) -> list:
        return [(x.name, x.type, x.shape) for x in self.session.get_inputs() + self.session.get_outputs()]

    def compare(self, x: np.ndarray) -> np.ndarray:
        """Checks the batch and one row of it, and returns tachy's result."""
        x = x.astype(np.float32)
        own = self.tachy(f"{self.kind} {self.run_name} {' '.join(map(str, x.shape))}", x.tobytes())
        for rows in (1, len(x)):
            (result,) = self.session.run(None, {self.session.get_inputs()[0].name: x[:rows]})
            expected = np.frombuffer(own, np.float32).reshape(len(x), *result.shape[1:])
            np.testing.assert_allclose(result, expected[:rows], rtol=2e-5, atol=2e-5)
        self.assertGreater(len(np.unique(expected, axis=0)), 1, "a constant result shows nothing")
        return expected

    def check_runs(self) -> dict[str, list]:
        """Checks each run that the reference program has listed, and returns the files' input shapes."""
        shapes = {}
        for line in (self.folder / "runs").read_text().splitlines():
            model, inputs, outputs = line.split("|")
            with self.subTest(model):
                if model not in shapes:
                    session = open_session(self.folder / model)
                    shapes[model] = [x.shape for x in session.get_inputs()]
                feed = dict(zip((x.name for x in session.get_inputs()), parse_arrays(inputs), strict=True))
                for found, expected in zip(session.run(None, feed), parse_arrays(outputs), strict=True):
                    tolerance = 1e-10 if "float64" in model and found.dtype == np.float64 else 1e-4
                    scale = np.abs(expected.astype(float)).max(initial=1, where=np.isfinite(expected))
                    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, strict=True)
        return shapes

    def test_every_op_and_its_gradient(self) -> None:
        for refusal in self.tachy("ops runs").decode().splitlines():
            self.assertRegex(refusal, "^a custom op: .*host kernel|^(erf|gelu|.*conv|avg_pool).* for float64")
        shapes = self.check_runs()
        free = {model.split(" ", 2)[2][:-5] for model, inputs in shapes.items() if "batch" in inputs[0]}
        wanted = "add mean softmax layer_norm rms_norm matmul gather conv2d max_pool2d avg_pool2d group_norm"
        self.assertEqual(set(wanted.split()) - free, set())

    def test_custom_networks_and_policies(self) -> None:
        self.tachy("custom runs")
        shapes = {"network": ["batch", 3], "policy": ["batch", 2], "classifier": ["batch", 3, 5, 6]}
        self.assertEqual(self.check_runs(), {f"{name}.onnx": [shape] for name, shape in shapes.items()})

    def observations(self) -> np.ndarray:
        """Half are like those of training, and half have values far beyond the normaliser's clip."""
        x = self.rng.uniform(0, 3, (200, 4))
        x[100:] += self.rng.choice([-50, 0, 50], (100, 4))
        return x

    def test_every_algorithm_with_a_normaliser(self) -> None:
        for algo, env, budget, kind in [
            ("sac", "Bounded", OFF_POLICY, "squashed_gaussian"),
            ("td3", "Bounded", OFF_POLICY, "deterministic"),
            ("ddpg", "Bounded", OFF_POLICY, "deterministic"),
            ("dqn", "Choices", DQN, "greedy"),
            ("dqn", "Choices", DQN + " --dueling --n-quantiles 3", "greedy"),
            ("crossq", "Bounded", OFF_POLICY, "squashed_gaussian"),
            ("ppo", "Bounded", ON_POLICY, "gaussian"),
            ("ppo", "Choices", ON_POLICY, "categorical"),
            ("trpo", "Open", ON_POLICY, "gaussian"),
            ("vpg", "Choices", ON_POLICY, "categorical"),
        ]:
            with self.subTest(algo=algo, env=env):
                self.train("rl", f"--algo {algo} --env {env} {budget} --net-arch 16,8 --normalize-obs")
                self.export("policy")
                action = ("tensor(int64)", ["batch"]) if env == "Choices" else ("tensor(float)", ["batch", 3])
                self.assertEqual(
                    self.signature(), [("observation", "tensor(float)", ["batch", 4]), ("action", *action)]
                )
                self.assertEqual([self.metadata[key] for key in ("algo", "env", "policy")], [algo, env, kind])
                x = self.observations()
                actions = self.compare(x)
                further = self.compare(np.where(abs(x) > 40, 100 * x, x))
                np.testing.assert_array_equal(further, actions, "the clip was not reached")
                if env == "Open":
                    self.assertEqual(np.ptp(actions[:, 2]), np.float32(0.02), "a bound was not reached")

    def test_every_activation(self) -> None:
        for activation in ("relu", "tanh", "elu", "gelu", "leaky_relu", "sigmoid", "silu"):
            with self.subTest(activation):
                self.train("rl", f"--env Bounded {OFF_POLICY} --net-arch 16,8 --activation {activation}")
                self.export("policy")
                self.compare(self.rng.normal(0, 3, (200, 4)))

    def test_discrete_observations(self) -> None:
        for flags in (
            f"dqn --env States {DQN}",
            f"ppo --env States {ON_POLICY}",
            f"sac --env StatesToBox {OFF_POLICY}",
        ):
            with self.subTest(flags):
                self.train("rl", f"--algo {flags} --net-arch 16")
                self.export("policy")
                self.assertEqual(self.signature()[0], ("observation", "tensor(float)", ["batch", 1]))
                self.compare(np.array([[2], [0], [3], [1]]))

    def test_a_policy_of_format_version_1(self) -> None:
        shutil.copytree(Path(GOLDEN, "run-v1"), self.folder / "run")
        self.export("policy")
        self.compare(self.rng.normal(0, 2, (50, 3)))
        architecture = {"policy", "network", "net_arch", "activation", "observation_shape"}
        self.assertEqual(set(self.metadata), architecture | {"algo", "budget", "env", "seed", "step"})

    def write_idx(self) -> None:
        (self.folder / "data").mkdir()
        for name, shape, top in (("images-idx3", (40, 8, 6), 256), ("labels-idx1", (40,), 10)):
            header = struct.pack(f">3sB{len(shape)}i", b"\0\0\x08", len(shape), *shape)
            values = self.rng.integers(top, size=shape, dtype=np.uint8)
            (self.folder / "data" / f"train-{name}-ubyte").write_bytes(header + values.tobytes())

    def test_wide_resnets_at_any_size(self) -> None:
        self.write_idx()
        old = f"--config {shutil.copy(Path(GOLDEN, 'vision-v1/config.toml'), self.folder)}"
        for flags, model in (
            (old, "wrn-10-1"),
            ("--model wrn-16-2 --dropout 0.3 --max-steps 4", "wrn-16-2"),
        ):
            with self.subTest(model):
                self.train("vision", f"{flags} --data data --eval-split none")
                self.export("classifier")
                self.assertEqual(
                    self.signature(),
                    [
                        ("images", "tensor(float)", ["batch", 1, "height", "width"]),
                        ("logits", "tensor(float)", ["batch", 10]),
                    ],
                )
                self.assertEqual(self.metadata["model"], model)
                self.assertNotIn("image_size", self.metadata)
                self.compare(self.rng.random((5, 1, 8, 6)))
                self.compare(self.rng.random((3, 1, 13, 19)))

    def test_the_mlp(self) -> None:
        self.write_idx()
        self.train("vision", "--model mlp --dropout 0.2 --max-steps 5 --data data --eval-split none")
        self.export("classifier")
        self.compare(self.rng.random((5, 1, 8, 6)))
        self.compare(self.rng.random((3, 1, 4, 12)))
        self.assertEqual((self.metadata["model"], self.metadata["pixels"]), ("mlp", "48"))

    def test_colour_and_class_names(self) -> None:
        names = ['a "b"', "café"]
        for name, picture in zip(names, ("rgb.png", "scaled.png"), strict=True):
            (self.folder / "data/train" / name).mkdir(parents=True)
            shutil.copy(Path(GOLDEN, "pictures", picture), self.folder / "data/train" / name)
        for model in ("wrn-10-1", "mlp"):
            with self.subTest(model):
                self.train(
                    "vision", f"--model {model} --max-steps 3 --data data --eval-split none --image-size 8"
                )
                self.export("classifier", "run/model.safetensors")
                self.compare(self.rng.random((4, 3, 8, 8)))
                self.assertEqual(json.loads(self.metadata["classes"]), names)
                self.assertEqual(self.metadata["image_size"], "8")


unittest.main(argv=sys.argv[:1])
