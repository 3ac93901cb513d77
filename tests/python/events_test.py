"""TensorBoard's own reader loads a run's events. Usage: events_test.py TACHY GOLDEN_FOLDER"""

import csv
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

try:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
except ImportError:
    print("skipped: there is no tensorboard; see requirements.txt")
    sys.exit(77)

TACHY, GOLDEN = sys.argv[1:]
TRAIN = "rl train --env Pendulum-v1 --steps 600 --net-arch 8 --batch-size 8 --log-every 50 --eval-every 200"


class Events(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name, "run")

    def tachy(self, arguments: str) -> None:
        subprocess.run([TACHY, *arguments.split(), "--quiet"], cwd=self.folder.parent, check=True)

    def check(self, last_step: int, reader: EventAccumulator | None = None) -> None:
        """The reader has the cells of metrics.csv, each once, and nothing else."""
        is_fresh = reader is None
        reader = (reader or EventAccumulator(str(self.folder))).Reload()
        rows = list(csv.DictReader((self.folder / "metrics.csv").read_text().splitlines()))
        self.assertEqual(int(rows[-1]["step"]), last_step)
        self.assertEqual(len(list(self.folder.glob("events.out.tfevents.*"))), 1)
        found = {}
        for tag in reader.Tags()["scalars"]:
            kind, name = tag.split("/")
            found["eval_" + name if kind == "eval" else name] = reader.Scalars(tag)
        self.assertIn("eval_return_mean", found)
        for column in list(rows[0])[1:]:
            cells = [row for row in rows if row[column]]
            events = found.pop(column, [])
            self.assertEqual([event.step for event in events], [int(row["step"]) for row in cells])
            if column == "train_seconds" and not is_fresh:
                continue  # it has the clock of the first attempt at a step
            for event, row in zip(events, cells, strict=True):
                self.assertAlmostEqual(event.value, float(row[column]), delta=1e-6 * abs(event.value))
        self.assertEqual(found, {})

    def test_a_kill_that_left_later_rows_and_a_torn_record(self) -> None:
        self.tachy(f"{TRAIN} --out run --stop-after 220")
        checkpoint = (self.folder / "checkpoint.safetensors").read_bytes()
        self.tachy("resume run --stop-after 420")
        reader = EventAccumulator(str(self.folder))
        self.check(400, reader)
        (self.folder / "checkpoint.safetensors").write_bytes(checkpoint)
        (events,) = self.folder.glob("events.out.tfevents.*")
        events.write_bytes(events.read_bytes()[:-9])
        self.tachy("resume run")
        self.check(600)
        self.check(600, reader)

    def test_a_reader_that_watches_through_a_resume(self) -> None:
        self.tachy(f"{TRAIN} --out run --stop-after 220")
        reader = EventAccumulator(str(self.folder))
        self.check(200, reader)
        self.tachy("resume run")
        self.check(600, reader)

    def test_a_run_from_before_event_files(self) -> None:
        shutil.copytree(Path(GOLDEN, "run-v1"), self.folder)
        self.tachy("resume run")
        self.check(80)


unittest.main(argv=sys.argv[:1])
