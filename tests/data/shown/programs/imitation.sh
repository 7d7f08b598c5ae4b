puffer new taught                               # a maze, with a script
puffer eval expert --env=./taught               # the script's score
puffer eval random --env=./taught               # and chance's
puffer train ./taught --train.imitate=expert
puffer new hex --players=2
puffer train ./hex --run-dir=runs/hex
puffer match runs/hex expert --games=16
puffer match expert random --env=./hex --games=16
