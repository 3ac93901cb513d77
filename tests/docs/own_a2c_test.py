"""The tutorial's A2C has the name of a built-in algorithm. Usage: own_a2c_test.py A2C TACHY"""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

OWN, STOCK = (str(Path(name).resolve()) for name in sys.argv[1:3])


class OwnA2c(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def run_command(self, program: str, words: str, status: int = 0) -> str:
        done = subprocess.run([program, *words.split()], cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stdout + done.stderr

    def test_it_keeps_its_name_and_the_stock_command_reads_its_model(self) -> None:
        self.run_command(OWN, "rl train --algo a2c --env CartPole-v1 --steps 50 --device cpu --out run")
        config = (self.folder / "run" / "config.toml").read_text()
        self.assertIn("ent_coef = 0.01\n", config, "it lacks its own default")
        self.assertIn("n_envs = 1\n", config, "it got the preset of the built-in A2C")
        evaluate = "rl eval run --episodes 3 --json"
        self.assertEqual(self.run_command(STOCK, evaluate), self.run_command(OWN, evaluate))
        self.run_command(STOCK, "export run --out policy.onnx")
        self.assertTrue((self.folder / "policy.onnx").exists())
        # The built-in A2C is another algorithm, with another optimiser.
        self.assertIn("rms_prop", self.run_command(STOCK, "resume run --steps 100", status=2))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
