"""File I/O. Each format has a module that reads from a `Source` and writes to a `Sink`.

`storage` opens those for paths, URLs and file objects.
"""
