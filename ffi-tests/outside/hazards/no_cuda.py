"""A Python that loads libraries, looks for CUDA in vain, and starts threads and processes."""

import ctypes
import os
import sqlite3
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

everything = ctypes.CDLL(None)
print([hasattr(everything, name) for name in ("cuInit", "cuLaunchKernel", "cuserid")])
print(sqlite3.connect(":memory:").execute("select 6 * 7").fetchone(), ssl.create_default_context().check_hostname)
print(sorted(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")))
with ThreadPoolExecutor(4) as pool:
    print(list(pool.map(lambda word: subprocess.check_output(["echo", word]), "abcd")))
sys.exit(42)
