"""Colour quantisation of a photograph: the work behind `ndfuse demo`."""
