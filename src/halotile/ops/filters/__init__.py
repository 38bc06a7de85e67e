"""Filters of any rank, type and boundary: the direct sums behind ``ht.ndimage`` and N-d ``ht.signal``."""
