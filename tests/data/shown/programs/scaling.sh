puffer train cartpole --collector.mode=window --collector.max-staleness=2
torchrun --standalone --nproc-per-node=2 -m puffer train breakout
