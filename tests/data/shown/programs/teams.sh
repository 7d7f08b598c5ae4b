puffer new chase --kind=teams                 # one hunter against three hiders, in one C file
puffer train ./chase --run-dir=runs/chase
puffer eval runs/chase --team=hunter
puffer match runs/chase expert
puffer export runs/chase --team=hiders --out=hiders.h
