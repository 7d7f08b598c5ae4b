puffer new hex --players=2              # a small board game, in one C file
puffer train ./hex --run-dir=runs/hex   # its INI turns self-play on
puffer plot runs/hex                    # the rating, against steps and seconds
puffer match runs/hex random --gif=game.gif
puffer train pettingzoo:pettingzoo.classic.connect_four_v3 --selfplay.enabled
puffer train pong --config="$CHECKOUT"/envs/pong/two_players.ini
cat > shown.ini <<'END'
[eval]
interval = 250_000
env.opponent = true
END
puffer train ./hex --config=shown.ini
