"""A policy for each team. Each has envs, a rollout and a learner that know of no other."""
