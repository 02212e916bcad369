"""One module or package for each API: its requests, replies, streams and errors. No I/O."""
