puffer new maze                      # writes maze/maze.c and maze/maze.ini; or add --cpp
puffer check ./maze
puffer train ./maze
puffer eval latest --gif=maze.gif
for source in "$ENVS"/*.c*; do puffer check "$source"; puffer train "$source"; done
