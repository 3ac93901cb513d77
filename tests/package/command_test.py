"""The `tachy` command, the presets of Gymnasium's tasks, and importing the package beside PyTorch."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import imageio.v2 as imageio
import pytest
import tachy
from toys import assert_same, command, tensors_in


def succeed(words):
    finished = command(words)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_the_command_trains_sweeps_and_resumes_on_a_custom_id():
    Path("mine.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Mine-v0', 'gymnasium.envs.classic_control:PendulumEnv', max_episode_steps=50)"
    )
    train = "rl train --env mine:Mine-v0 --steps 180 --net-arch 8 --batch-size 8 --eval-episodes 2 "
    succeed(train + "--seeds 0-1 --out both")
    succeed(train + "--seed 1 --stop-after 130 --out cut")
    succeed("resume cut")
    assert_same(tensors_in("both/seed-1/model.safetensors"), tensors_in("cut/model.safetensors"))
    scores = json.loads(succeed("rl eval cut --episodes 2 --json"))
    assert scores == json.loads(Path("cut/summary.json").read_text())["eval"]

    refused = command("rl train --env Hoper-v5")
    assert (refused.returncode, "Traceback" in refused.stderr) == (2, False)


@pytest.mark.parametrize("video", ["a.gif", "a.mp4"])
def test_the_command_records_a_video(video):
    tachy.PPO("CartPole-v1").save("m.safetensors")
    succeed(f"rl eval m.safetensors --episodes 1 --video {video}")
    with imageio.get_reader(video) as reader:
        frames = list(reader.iter_data())
    assert len(frames) > 5
    assert frames[0].shape[:2] == (400, 600)
    assert (frames[0] != frames[-1]).any()


def test_mujocos_tasks_have_presets_that_run():
    presets = {
        (each["algo"], each["env"]): each["options"] for each in json.loads(succeed("info --json"))["presets"]
    }
    for kind in (tachy.SAC, tachy.TD3, tachy.PPO):
        for task in ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5"):
            agent = kind(task).learn(8)
            assert agent.options["learning_rate"] == float(presets[kind.algo, task]["learning_rate"])


def test_the_order_of_imports_changes_nothing():
    pytest.importorskip("torch")
    work = (
        "; x = torch.ones(99, 99); assert (x @ x).sum() == (x.numpy() @ x.numpy()).sum() == 99**3"
        "; agent = tachy.SAC('Pendulum-v1', net_arch=[300, 300]).learn(120); assert (x @ x).max() == 99"
        "; print(agent.predict(torch.zeros(3), deterministic=True)[0].tolist())"
    )
    outputs = [
        subprocess.check_output([sys.executable, "-c", f"import {names}{work}"])
        for names in ("torch, numpy, tachy", "tachy, numpy, torch")
    ]
    assert outputs[0] == outputs[1]


def test_the_generated_keyword_types_are_up_to_date():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/write_options.py"))
    assert Path(tachy.__file__).with_name("_options.py").read_text() == script["text"]()
