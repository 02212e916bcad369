"""The statistics behind a canary's verdict. No I/O."""
