"""Native routines: explicitly written loops, for work that does not fit a fused kernel."""
