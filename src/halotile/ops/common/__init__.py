"""Device code, and its host-side twins, that the operations share."""
