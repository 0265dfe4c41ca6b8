"""`python -m dreamtraj_launch`, as torchrun's `-m` needs."""

import sys

from .main import program

sys.exit(program())
