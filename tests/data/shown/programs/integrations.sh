python - <<'END'
import gymnasium

envs = gymnasium.make_vec("puffer.adapters.gymnasium:puffer/cartpole-v0", num_envs=4096)
obs, info = envs.reset(seed=0)
env = gymnasium.make("puffer/g2048-v0", render_mode="rgb_array")
obs, info = env.reset(seed=0)
env.step(env.action_space.sample(info["action_mask"]))
END
python - <<'END'
from puffer.adapters.sb3 import make_vec_env
from stable_baselines3 import PPO

PPO("MlpPolicy", make_vec_env("cartpole", num_envs=16, seed=0), n_steps=64).learn(2000)
END
python - <<'END'
from puffer.adapters.pettingzoo import parallel_env

env = parallel_env("snake", num_snakes=4)
obs, infos = env.reset(seed=0)
env.step({agent: env.action_space(agent).sample() for agent in env.agents})
END
puffer train cartpole --tensorboard --run-dir=runs/a
WANDB_MODE=offline puffer train cartpole --seed=1 --wandb --wandb-project=demo --run-dir=runs/b
puffer plot runs/a runs/b --out=scores.png
puffer sweep cartpole --sweep.max-runs=10 --workers=2
puffer train --config=sweeps/cartpole/best.ini
cat > shown.ini <<'END'
[sweep]
metric = score
goal = maximize
max_runs = 50

[sweep.train.learning_rate]
distribution = log_normal   # uniform (default), int_uniform, uniform_pow2, logit_normal
min = 0.001
max = 0.03
mean = 0.005                # optional: the first trial's value
END
puffer sweep cartpole --config=shown.ini --sweep.max-runs=11
