"""Files: one module for each format, between `source` and `sink`, and `storage` under those."""
