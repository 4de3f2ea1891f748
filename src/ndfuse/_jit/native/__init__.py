"""Regions that become one native function, with real loops and branches."""
