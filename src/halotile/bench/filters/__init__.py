"""The rows for ``ht.signal`` and ``ht.ndimage`` on batches, images and volumes, and their census."""
