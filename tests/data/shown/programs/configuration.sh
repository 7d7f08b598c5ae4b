puffer train cartpole --seed=1 --train.total-timesteps=5e5 --env.pole-length 1.0
cat > shown.ini <<'END'
[base]
env = cartpole

[train]
total_timesteps = 500_000   # a comment
learning_rate = 3e-3
max_grad_norm = none
END
puffer train  --config=shown.ini
