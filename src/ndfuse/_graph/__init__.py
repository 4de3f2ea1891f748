"""Deferred work: kinds of operation, and the immutable values that they connect."""
