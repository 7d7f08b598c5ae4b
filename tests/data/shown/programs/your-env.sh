STEPS=2000
puffer check gym:CartPole-v1
puffer train gym:Pendulum-v1 --env.g=5.0
cat > my_module.py <<'END'
import gymnasium


def make_env():
    return gymnasium.make("CartPole-v1")


gymnasium.register("Mine-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=50)
END
puffer train gym:my_module:Mine-v0
puffer train python:my_module:make_env --env.vectorizer=workers
puffer train pettingzoo:classic/connect_four-v3
cat > shown.ini <<'END'
[base]
env = gym:CartPole-v1

[env]
wrappers = gymnasium.wrappers:RecordEpisodeStatistics, gymnasium.wrappers:ClipReward(-1, 1), gymnasium.wrappers:FrameStackObservation(4)
END
puffer train --config=shown.ini
puffer eval latest
