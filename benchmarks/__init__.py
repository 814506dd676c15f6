"""The measurements behind docs/benchmarks.md. Add `--avx2` to any command to keep every library from using AVX-512."""

import os
import sys

AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+popcnt,+sse4.2",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_OPT_LEVEL": "avx2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}

if "--avx2" in sys.argv:  # the libraries read these variables on import, and subprocesses inherit them
    sys.argv.remove("--avx2")
    os.environ.update(AVX2_ENVIRONMENT)
