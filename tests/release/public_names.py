"""A user's program, written against release 0.1.0, that uses every public name. Only add to it."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import torch

import puffer
from puffer.adapters.gymnasium import PufferEnv, PufferVectorEnv
from puffer.adapters.pettingzoo import PufferParallelEnv, parallel_env
from puffer.adapters.sb3 import PufferVecEnv, make_vec_env
from puffer.networks import SmallConv

DATA = Path(__file__).resolve().parents[1] / "data"
EVERY_KEY = DATA / "format-1/tasks/config.ini"
METRICS = json.loads((DATA / "format-1/tasks/summary.json").read_text())
SMALL = {"vec.total_agents": 32, "train.horizon": 8, "train.total_timesteps": 2048}


def step_envs():
    parameters = json.loads((DATA / "release-1-env-parameters.json").read_text())
    for name, values in parameters.items():
        assert name in puffer.env_names()
        puffer.make(name, **values).close()
    options = {"seed": 1, "num_threads": 2, "num_buffers": 2, "autoreset": "same_step"}
    with puffer.make(env="g2048", num_envs=64, max_steps=2, **options) as envs:
        assert isinstance(envs, puffer.VecEnv)
        assert (envs.num_envs, envs.num_agents, envs.frame_rate > 0) == (64, 64, True)
        obs, info = envs.reset(seed=3, mask=np.ones(64, bool))
        assert obs[0] in envs.single_observation_space and envs.single_action_space.n == 4
        snapshot = envs.snapshot()
        obs, rewards, terminated, truncated, info = envs.step(actions=np.zeros(64, int))
        assert rewards.shape == terminated.shape == truncated.shape == (64,)
        assert {"final_obs", "active", "action_mask"} <= set(info)
        for buffer, rows in enumerate(envs.buffers):
            envs.send(buffer=buffer, actions=np.ones(64, int)[rows])
            assert envs.recv(buffer=buffer)[3].all()
        assert puffer.dict_get_default(log=envs.log(), key="n", default=0) == 64
        envs.restore(snapshot=snapshot)
        assert envs.render(env=1).shape[2] == 3 and envs.num_waiting == 0


def use_adapters():
    env = PufferEnv(env="cartpole", render_mode="rgb_array", max_steps=5)
    env.reset(seed=0, options=None)
    assert env.step(0)[1] == 1 and env.render().ndim == 3
    assert isinstance(gymnasium.make("puffer/cartpole-v0").unwrapped, PufferEnv)
    envs = PufferVectorEnv("cartpole", num_envs=2, autoreset_mode="same_step", max_episode_steps=1)
    envs.reset(seed=0)
    assert envs.step([0, 1])[4]["_final_obs"].all()
    envs = make_vec_env(env="g2048", num_envs=2, seed=0)
    assert isinstance(envs, PufferVecEnv) and len(envs.reset()) == len(envs.action_masks()) == 2
    env = parallel_env(env="snake", render_mode=None, num_snakes=2)
    env.reset(seed=0)
    assert isinstance(env, PufferParallelEnv)
    assert "respawned" in env.step(dict.fromkeys(env.agents, 0))[4]["agent_0"]


def train_from_python():
    Path("mine.ini").write_text("[env]\nsize = 5\n")
    settings = SMALL | {"policy.network": SmallConv}
    puffer.train(env="squared", settings=settings, config="mine.ini", run_dir="conv", resume="auto")
    result = puffer.evaluate(run="conv", settings={"seed": 1}, episodes=8, tasks=None)
    assert {"episodes", "score", "perf", "episode_return", "episode_length"} <= set(result)
    policy, obs = puffer.load_policy(run="conv"), torch.zeros(3, 5, 5)
    assert isinstance(policy.trunk, SmallConv) and policy.architecture.obs_shape == (5, 5)
    outputs, values, state = policy(obs=obs, state=None, active=None)
    assert (outputs.shape, values.shape, policy.state_size) == ((3, 5), (3,), 0)
    actions, state = policy.act(obs=obs, state=state, mask=np.eye(3, 5), greedy=True)
    assert actions.tolist() == [0, 1, 2] and policy.actor.out_features == 5
    policy.load(policy.weights())


def command(line):
    result = subprocess.run([sys.executable, "-m", "puffer", *line.split()], capture_output=True)
    assert result.returncode == 0, (line, result.stderr)
    return json.loads(result.stdout) if "--json" in line else None


def use_commands():
    Path("chores.c").write_bytes((EVERY_KEY.parent / "env/chores.c").read_bytes())
    sets = "--tasks.file.source=seeds:0..9 --tasks.file.max-epochs=999"
    Path("every.ini").write_text(EVERY_KEY.read_text().replace("/srv/project/chores", "chores"))
    command(f"train --config=every.ini {sets} --run-dir=r")
    command("train --resume=r --train.total-timesteps=2000")
    summary = json.loads(Path("r/summary.json").read_text())
    assert {key for key in METRICS if "/live/" not in key and "/filtered/" not in key} <= {*summary}
    files = "config.ini metrics.jsonl episodes.jsonl policy.safetensors checkpoints env/chores.c"
    assert all(Path("r", name).exists() for name in files.split())
    assert command("eval r --tasks=seeds:0..4 --json --headless")["tasks"] == 5

    command("new maze")
    assert command("check ./maze --timeout=60 --config=maze/maze.ini --json")["passed"]
    command("train ./maze --train.total-timesteps=1")
    command("eval latest --episodes=2 --gif=a.gif --frames=2 --every=2 --config=maze/maze.ini")
    command("plot r --out=a.png --metric=perf")
    command("sweep ./maze --sweep-dir=s --workers=1 --sweep.max-runs=1 --train.total-timesteps=9")
    assert all(Path(name).exists() for name in ("a.gif", "a.png", "s/best.ini"))
    speeds = command("bench cartpole --seconds=0.01 --agents=8 --train.backend=native --json")
    assert {"env", "isa", "threads", "env_sps", "train_sps"} <= set(speeds)
    assert {"usable_cpus", "isa", "openmp_region"} <= set(command("doctor --json"))
    command("envs")


if __name__ == "__main__":
    for part in (step_envs, use_adapters, train_from_python, use_commands):
        part()
    print("all public names work")
