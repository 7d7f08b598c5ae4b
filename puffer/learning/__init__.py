"""PPO, and the two backends that compute and apply its gradients."""
