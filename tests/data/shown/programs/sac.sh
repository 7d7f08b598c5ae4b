STEPS=1000
puffer train gym:Pendulum-v1 --train.algorithm=sac --train.total-timesteps=20000
puffer eval latest --greedy --episodes=8
python - <<'END'
import gymnasium
import numpy as np

env, steps = gymnasium.make("Pendulum-v1"), []
obs, info = env.reset(seed=0)
for step in range(200):
    seen, action = obs, env.action_space.sample()
    obs, reward, terminated, truncated, info = env.step(action)
    steps.append((seen, action, reward, terminated, step == 0))
observations, actions, rewards, terminations, starts = zip(*steps)
np.savez("shown.npz", observations=observations, actions=actions, episode_starts=starts,
         rewards=rewards, terminations=terminations)
END
puffer train gym:Pendulum-v1 --train.algorithm=sac --train.imitate=shown.npz    # your recording
puffer train gym:Pendulum-v1 --train.imitate=shown.npz
