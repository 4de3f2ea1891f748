"""Optional ownership of arrays: managers, workspaces and the buffer pool's controls."""
