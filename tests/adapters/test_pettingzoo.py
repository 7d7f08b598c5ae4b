import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

import puffer
from puffer.adapters.pettingzoo import parallel_env


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", puffer.env_names())
def test_pettingzoos_checks_pass(name):
    parallel_api_test(parallel_env(name, max_steps=120), num_cycles=150)
    parallel_seed_test(lambda: parallel_env(name), num_cycles=20)


def test_a_respawn_is_no_termination():
    env = parallel_env("snake", width=8, height=8, num_food=0, max_steps=30)
    env.reset(seed=0)
    respawns = 0
    for step in range(1, 31):
        _, rewards, terminations, truncations, infos = env.step(dict.fromkeys(env.agents, 0))
        if step < 30:
            assert len(env.agents) == 8 and not any([*terminations.values(), *truncations.values()])
            assert all(infos[agent]["respawned"] == (rewards[agent] == -1) for agent in infos)
            respawns += sum(info["respawned"] for info in infos.values())
    assert respawns > 8 and not env.agents
    assert all(terminations[agent] != truncations[agent] for agent in infos)
