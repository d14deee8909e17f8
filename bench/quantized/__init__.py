"""Speed and accuracy with fewer bits. `python -m bench.quantized --help` lists the parts."""
