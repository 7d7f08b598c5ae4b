cp -r "$ENVS"/../templates/* .
for env in maze puck hex ghosts chase; do puffer train ./$env; done
