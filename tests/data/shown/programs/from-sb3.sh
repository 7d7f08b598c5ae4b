python - <<'END'
import gymnasium
import puffer

summary = puffer.train("gym:CartPole-v1", {"train.total_timesteps": 4_000})
print(puffer.evaluate(summary["run_dir"], greedy=True, episodes=8)["score"])

policy, env = puffer.load_policy(summary["run_dir"]), gymnasium.make("CartPole-v1")
obs, info = env.reset()
action, state = policy.act(obs, greedy=True)

settings = {"train.total_timesteps": summary["agent_steps"] + 1000}
puffer.train(None, settings, resume=summary["run_dir"], callback=lambda log: None)


def make_env():
    return gymnasium.make("CartPole-v1")


summary = puffer.train(make_env, {"train.total_timesteps": 1000, "policy.network": "lstm"})
puffer.evaluate(summary["run_dir"], env=make_env, episodes=8)
END
python - <<'END'
import gymnasium
import puffer

summary = puffer.train("gym:CartPole-v1", {"train.total_timesteps": 4_000})
policy, env = puffer.load_policy(summary["run_dir"]), gymnasium.make("CartPole-v1")
(obs, info), state, is_over = env.reset(), None, False
while not is_over:
    action, state = policy.act(obs, state, greedy=True)
    obs, reward, terminated, truncated, info = env.step(action)
    is_over = terminated or truncated
END
