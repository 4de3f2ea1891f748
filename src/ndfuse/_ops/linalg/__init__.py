"""Matrix products and linear algebra. What only `nd.linalg` uses loads with it."""
