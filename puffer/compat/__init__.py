"""All that reads PufferLib's files."""
