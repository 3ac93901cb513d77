"""What a run's folder keeps when it is copied, edited, replaced in stages or resumed in another way."""

import json
import os
import shutil
import warnings
from pathlib import Path

import pytest
import tachy
from tachy import _core
from toys import assert_same, state_of

TINY = {"net_arch": [4], "n_steps": 8, "batch_size": 8, "n_epochs": 1, "threads": 1, "preset": False}


def agent(**options):
    return tachy.PPO("CartPole-v1", eval_episodes=0, log_every=8, **TINY, **options)


def logged_steps():
    return [int(line.split(",")[0]) for line in Path("run/metrics.csv").read_text().splitlines()[1:]]


@pytest.mark.parametrize("names", [["wear", "noise"], ["heat", "wear"]])
def test_a_resume_under_other_names_of_metrics_is_refused(names):
    agent(out="run", metrics=["wear", "heat"]).learn(8, lambda agent: agent.record("heat", 7))
    before = Path("run/metrics.csv").read_text()
    with pytest.raises(tachy.InputError, match="wear, heat"):
        tachy.resume("run", metrics=names).learn(8)
    assert Path("run/metrics.csv").read_text() == before


def test_an_edited_config_is_kept_whatever_its_date():
    agent(out="run").learn(8)
    edited = Path("run/config.toml").read_text() + "# a note\n"
    Path("run/config.toml").write_text(edited)
    os.utime("run/config.toml", (0, 0))
    tachy.resume("run").learn(8).learn(8)
    assert [path.read_text() for path in Path("run").glob("config.edited*")] == [edited]


def test_an_older_hidden_copy_of_the_rows_costs_no_row():
    first = agent(out="run").learn(8)
    shutil.copy("run/.metrics.tachy", "older")
    first.learn(16)
    shutil.copy("older", "run/.metrics.tachy")
    tachy.resume("run").learn(8)
    assert logged_steps() == [8, 16, 24, 32]
    assert not Path("run/metrics.edited.csv").exists()


def test_a_replaced_run_is_kept_until_the_last_call_has_reached_steps():
    agent(out="run").learn(24)
    new = agent(out="run", overwrite=True, steps=16).learn(8)
    assert json.loads(Path("run/replaced.tachy/summary.json").read_text())["steps"] == 24
    new.learn(8)
    assert not Path("run/replaced.tachy").exists()


def test_save_checkpoint_does_not_replace_that_of_a_run():
    first = agent(out="run").learn(8)
    with pytest.raises(tachy.InputError, match="run's own"):
        first.save_checkpoint("run/checkpoint.safetensors")
    for _ in range(2):
        first.save_checkpoint("other/checkpoint.safetensors")
    assert tachy.resume("run").learn(8).steps == 16


def test_calls_that_each_step_past_their_end_keep_to_the_schedule():
    options = {"n_envs": 3, "steps": 100, "learning_rate_schedule": "linear"}
    in_stages = agent(**options)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the schedule")
        for _ in range(5):
            in_stages.learn(20)
    assert_same(state_of(in_stages), state_of(agent(**options).learn()))


@pytest.mark.parametrize("flags", ["--eval-every 5 --eval-episodes 0", "--ent-coef 0.1 --target-entropy -3"])
def test_the_command_refuses_a_flag_that_would_do_nothing(flags, capfd):
    line = f"tachy rl train --algo sac --env Pendulum-v1 --steps 1 --out run {flags}"
    assert _core.command_line(line.encode().split()) == 2
    assert "no effect" in capfd.readouterr().err
