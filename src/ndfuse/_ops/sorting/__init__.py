"""Sorting, partitioning and set functions."""
