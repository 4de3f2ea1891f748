"""From a graph of pending work to kernels. Nothing here names an operation or touches data."""
