"""The back ends of prefill.py and decoding.py: convolutions that read and write states, for inference."""
