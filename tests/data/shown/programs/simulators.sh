STEPS=2000
puffer train envpool:CartPole-v1
puffer train mujoco:hopper
puffer train mujoco:hopper --env.xml-file=walker2d.xml --env.healthy-z-range=0.7,inf
