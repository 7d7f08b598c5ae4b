"""Running a policy in envs to fill rollouts."""
