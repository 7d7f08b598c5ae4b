puffer train memory --policy.network=lstm
puffer train sokoban --policy.encoder=conv --policy.conv-channels=16,32 --train.total-timesteps=5e5
puffer train squared --env.size=5 --policy.network=puffer.networks:SmallConv --train.stop-score=0.9
