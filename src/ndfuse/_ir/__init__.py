"""The kernel language: scalar expressions, the maths written in them, and loop nests."""
