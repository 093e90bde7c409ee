"""One command that checks and times gpupca on a CUDA device, and writes a Markdown report."""
