"""The machine that a local server runs on: its CPUs, its memory, and who else uses them."""
