puffer train sokoban --tasks.a.source=seeds:0..999 --tasks.a.max-epochs=20
printf '######\n#@ $.#\n######\n' > one.xsb
puffer train sokoban --tasks.a.source=file:one.xsb --tasks.a.max-epochs=5000
puffer train sokoban --tasks.a.source=procedural --train.total-timesteps=1e6
puffer eval latest --tasks=seeds:1000..1999
cat > server.py <<'END'
import random

def tasks():
    while True:
        yield random.getrandbits(32)  # or claim one from a queue
END
puffer train sokoban --tasks.a.source=python:server:tasks --train.total-timesteps=1e6
cat > shown.ini <<'END'
[tasks.small]
source = seeds:0..9999
weight = 3
easy_threshold = 0.95

[tasks.large]
source = procedural
env.boxes = 2
END
puffer train sokoban --config=shown.ini
