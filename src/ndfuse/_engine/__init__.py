"""Evaluating deferred work. Nothing in this layer names an operation."""
