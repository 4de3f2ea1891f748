"""The operations, one subject to a file, each primitive beside its public function."""
