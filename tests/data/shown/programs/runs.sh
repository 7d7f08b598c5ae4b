puffer train cartpole --run-dir=runs/mine
puffer eval runs/mine --episodes=1000 --json
puffer train --resume=runs/mine --train.total-timesteps=4e6
puffer train cartpole --seeds=0..4 --run-dir=runs/five --log-interval=100000
puffer plot runs/five --metric=score
puffer new maze
cat > shown.ini <<'END'
[eval]
interval = 500_000   # steps
episodes = 64
greedy = true
env.size = 15        # any parameter that leaves the spaces alone
END
puffer train ./maze --config=shown.ini
cat > shown.ini <<'END'
[schedule]
env.gravity = 2..9.8
END
puffer train cartpole --config=shown.ini
