"""What algorithms share: the two backends, minibatches, optimizers and normalizers."""
