"""What algorithms share: backends, replay, normalizers, returns, controllers and novelty."""
