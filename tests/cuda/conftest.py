# These need the CUDA module or its emulation. scripts/check-cuda names them, which overrides this.
collect_ignore = [
    "test_assisted_scatters.py",
    "test_cuda_checks.py",
    "test_cuda_kernels.py",
    "test_emulated_runtime.py",
    "test_h100_programs.py",
]
