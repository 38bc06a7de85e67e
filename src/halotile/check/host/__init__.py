"""Host code runs natively, in a child process, on a stand-in for the CUDA runtime that calls back here."""
