"""When rollouts are collected: in turn with learning, or beside it."""
