"""A run's folder, as Python uses it."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tachy

GOLDEN = Path(__file__).parents[1] / "golden/runs-v1"
SMALL = {
    "net_arch": [8],
    "batch_size": 8,
    "learning_starts": 10,
    "log_every": 10,
    "eval_episodes": 0,
    "threads": 1,
}


def sac(out, **options):
    return tachy.SAC("Pendulum-v1", out=out, **SMALL | options)


def command(*words):
    return subprocess.run(
        [sys.executable, "-m", "tachy", *map(str, words)], check=True, capture_output=True, text=True
    )


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_python_run_of_format_1_evaluates_resumes_and_reports(tmp_path):
    run = shutil.copytree(GOLDEN / "python", tmp_path / "run")
    scores = json.loads(command("rl", "eval", run, "--episodes", 2, "--json").stdout)
    assert scores == pytest.approx(json.loads((GOLDEN / "python.json").read_text()), rel=1e-3)
    tachy.resume(run, lambda: gymnasium.make("Pendulum-v1")).learn()
    for found, wanted in zip(rows(run / "metrics.csv"), rows(GOLDEN / "python.csv"), strict=True):
        for name, text in wanted.items():
            if text and name != "train_seconds":
                assert float(found[name]) == pytest.approx(float(text), rel=1e-3)
    report = command("report", run)
    assert "-1675" in report.stdout
    assert not report.stderr


def test_an_agent_that_has_fallen_behind_its_folder_is_refused(tmp_path):
    agent = sac(tmp_path).learn(20)
    restored = tachy.resume(tmp_path)
    tachy.resume(tmp_path).learn(30)
    for stale in (agent, restored):
        with pytest.raises(tachy.InputError, match="is now at step 50"):
            stale.learn(100)
    assert summary(tmp_path)["steps"] == 50


def test_a_taken_folder_is_refused_in_pythons_spelling(tmp_path):
    sac(tmp_path).learn(20)
    with pytest.raises(tachy.InputError, match=r"choose another out, or pass overwrite=True"):
        sac(tmp_path).learn(20)


def test_an_agent_whose_callback_fails_learns_on_and_then_replaces_the_old_run(tmp_path):
    sac(tmp_path).learn(20)
    agent = sac(tmp_path, overwrite=True)
    with pytest.raises(ZeroDivisionError):
        agent.learn(40, callback=lambda agent: 1 / (15 - agent.steps))
    assert summary(tmp_path)["steps"] == 20
    agent.learn(25)
    assert summary(tmp_path)["steps"] == 40
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_a_resume_takes_up_an_interrupted_replacement(tmp_path):
    sac(tmp_path / "a").learn(20)
    sac(tmp_path / "b", steps=40).learn(callback=lambda agent: agent.steps < 15)
    (tmp_path / "b").rename(tmp_path / "a/replacement.tachy")
    agent = tachy.resume(tmp_path / "a")
    assert agent.steps == 15
    agent.learn()
    assert summary(tmp_path / "a")["steps"] == 40


def test_a_run_that_was_stopped_in_its_last_evaluation_finishes(tmp_path):
    class Stopped(Exception):
        pass

    class Stops(gymnasium.Wrapper):
        def step(self, action):
            raise Stopped

    def make():
        return gymnasium.make("Pendulum-v1")

    options = SMALL | {"eval_episodes": 1, "steps": 20, "n_envs": 3}
    with pytest.raises(Stopped):
        tachy.SAC(make, eval_env=Stops(make()), out=tmp_path, **options).learn()
    assert not summary(tmp_path)["finished"]
    agent = tachy.resume(tmp_path, make, eval_env=make()).learn()
    assert agent.steps == 21
    assert summary(tmp_path)["finished"]
    assert agent.evaluation["episodes"] == 1


def test_a_metric_that_is_nan_holds_up_no_checkpoint(tmp_path):
    sac(tmp_path, metrics=["x"], checkpoint_every=7).learn(
        20, callback=lambda agent: agent.record("x", np.nan)
    )
    assert [row["x"] for row in rows(tmp_path / "metrics.csv")] == ["NaN", "NaN"]
    with pytest.raises(tachy.InputError, match="taken"):
        sac(None, metrics=["step"])


def test_every_path_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    agent = sac("~/run").learn(20)
    agent.save("~/new/agent.safetensors")
    agent.save_checkpoint("~/new/checkpoint.safetensors")
    agent.export_onnx("~/new/agent.onnx")
    tachy.load("~/run")
    tachy.load("~/new/agent.safetensors", "Pendulum-v1")
    assert tachy.resume("~/new/checkpoint.safetensors").steps == 20
    tachy.resume("~/run").learn(5)
    assert summary(tmp_path / "home/run")["steps"] == 25

    images, labels = np.random.default_rng(0).integers(0, 256, (8, 8, 8), np.uint8), np.arange(8) % 2
    net = tachy.WideResNet(10, 1, seed=0)
    net.fit(images, labels, max_steps=2, out="~/images", callback=lambda _: False)
    net.fit(images, labels, max_steps=2, out="~/images", resume=True)
    net.save("~/new/net.safetensors")
    net.export_onnx("~/new/net.onnx")
    tachy.load("~/images")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
