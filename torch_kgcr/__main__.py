"""``python -m torch_kgcr`` is ``kgcr``. It is what ``torchrun -m`` starts."""

from torch_kgcr.cli import main

main(prog_name="kgcr")
