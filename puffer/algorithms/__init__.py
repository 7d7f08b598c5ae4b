"""One module or folder for each way of learning: its loss, its update and its state."""
