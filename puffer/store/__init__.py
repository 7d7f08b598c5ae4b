"""All that puffer keeps on disk: how it is written, its formats, and their migrations."""
