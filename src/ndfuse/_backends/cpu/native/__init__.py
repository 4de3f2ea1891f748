"""Native routines: loops written by hand, for work that does not fit a fused kernel."""
