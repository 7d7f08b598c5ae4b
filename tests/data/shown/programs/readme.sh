puffer train
puffer eval latest --gif=play.gif             # needs pip install '.[gif]'
puffer play latest                            # in a browser; needs pip install '.[web]'
puffer export latest --out=policy.h           # one C header
puffer new maze && puffer train ./maze        # your own env, in one C file
puffer train gym:CartPole-v1 --train.stop-score=475
puffer bench cartpole
