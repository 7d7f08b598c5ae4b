"""Soft actor-critic (Haarnoja et al., 2018), for box actions on envs whose steps are dear."""
