"""Speed and quality of gpupca beside its peers. Run from the repository root."""

import sys
from pathlib import Path

# asv imports every module here with the checkout off the path, and some need tests.emulation.
# It goes last, so that the gpupca which asv installed is the one that is timed.
sys.path.append(str(Path(__file__).parents[1]))
