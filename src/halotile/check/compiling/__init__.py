"""From a user's source to PTX."""
