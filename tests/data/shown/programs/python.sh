python - <<'END'
import numpy as np
import puffer

with puffer.make("breakout", num_envs=4096, seed=0, frameskip=4) as envs:
    obs, info = envs.reset()
    for _ in range(200):
        actions = np.random.randint(3, size=envs.num_agents)
        obs, rewards, terminated, truncated, info = envs.step(actions)
    print(puffer.dict_get_default(envs.log(), "score", 0.0))

    for buffer, rows in enumerate(envs.buffers):  # workers step while the caller goes on
        envs.send(buffer, actions[rows])
    results = [envs.recv(buffer) for buffer in range(len(envs.buffers))]
END
python - <<'END'
import puffer

summary = puffer.train("cartpole", {"train.total_timesteps": 1_000_000})
print(puffer.evaluate(summary["run_dir"], episodes=100)["score"])

policy = puffer.load_policy(summary["run_dir"])  # an nn.Module, whichever backend trained it
obs, info = puffer.make("cartpole", num_envs=8).reset()
actions, state = policy.act(obs)
END
