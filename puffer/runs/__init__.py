"""One run, in time and on disk: its folder, logs, checkpoints and evaluation."""
