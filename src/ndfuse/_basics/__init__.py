"""Dtypes, layouts, devices, settings and errors: what every other layer shares."""
