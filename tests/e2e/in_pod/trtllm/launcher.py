"""Stands in for `trtllm-llmapi-launch`: every rank joins MPI, and rank 0 also runs the arguments, outside MPI."""

import ctypes
import json
import os
import subprocess
import sys
import time

SLOT = 512

outside = {name: value for name, value in os.environ.items() if not name.startswith(("OMPI_", "PMIX_", "UCX_"))}
mpi = ctypes.CDLL(f"{os.environ['OPAL_PREFIX']}/lib/libmpi.so", ctypes.RTLD_GLOBAL)
world, byte = (ctypes.byref(ctypes.c_char.in_dll(mpi, f"ompi_mpi_{name}")) for name in ("comm_world", "byte"))
rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
mpi.MPI_Init(None, None)

own = {"address": os.environ["DYN_SYSTEM_HOST"], "user": os.getuid(), "cores": len(os.sched_getaffinity(0))}
everyone = ctypes.create_string_buffer(SLOT * size)
mpi.MPI_Allgather(json.dumps(own).ljust(SLOT).encode(), SLOT, byte, everyone, SLOT, byte, world)
code = 0
if rank == 0:
    print("ranks:", json.dumps([json.loads(everyone[at : at + SLOT]) for at in range(0, SLOT * size, SLOT)]))
    # Some releases of the real one split their arguments at spaces.
    code = subprocess.call(" ".join(sys.argv[1:]).split(), env=outside)

request, done = ctypes.c_void_p(), ctypes.c_int()
mpi.MPI_Ibarrier(world, ctypes.byref(request))
while mpi.MPI_Test(ctypes.byref(request), ctypes.byref(done), None) == 0 and not done:
    time.sleep(0.1)  # MPI's own wait would spin.
if rank == 0:
    print("every rank outlived the command")
mpi.MPI_Finalize()
sys.exit(code)
