import os

from interp.backends.cpu.prebuild.archives import build_archives

if __name__ == "__main__":
    os.environ["NUMBA_OPT"] = "0"  # It speeds up the machine code that numba makes and nobody runs.
    build_archives()
