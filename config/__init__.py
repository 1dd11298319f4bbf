"""Settings and entry points."""

import atexit
import gc

# Importing makes many objects and little garbage. At the default of 700, collecting takes a quarter of a start.
gc.set_threshold(50_000)
atexit.register(gc.freeze)  # Or the exit would search them all once more.
