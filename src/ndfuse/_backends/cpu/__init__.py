"""The CPU back end, and the only importer of llvmlite."""
