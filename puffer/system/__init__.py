"""What any program needs of the machine: it knows nothing of envs or learning."""
