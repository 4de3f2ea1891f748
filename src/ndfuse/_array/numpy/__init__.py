"""NumPy compatibility: its array attributes, and the protocols by which its functions dispatch."""
