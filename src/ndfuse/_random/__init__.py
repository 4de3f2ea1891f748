"""Random numbers. Each is a function of a key and its own counter, so draws fuse into kernels."""
