"""What the operations share: windows, activations, index arithmetic and device code."""
