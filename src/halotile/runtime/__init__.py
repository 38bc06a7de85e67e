"""What every operation stands on: array views, devices, the compiler, caches and threads."""
