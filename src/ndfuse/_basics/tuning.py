"""Every number that was chosen by measurement, or that bounds a resource.

Measurements are from two cores of AMD Zen 5 unless they say otherwise.
"""

# Results with fewer elements run at once on NumPy. A launch costs what NumPy takes to add two
# float32 arrays of about this size.
DEFER_FROM = 1 << 15

DISK_CACHE_BYTES = 256 << 20
