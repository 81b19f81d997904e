"""Defaults for Composable Kernel."""

ASSUMED_ARCH = "gfx942"
SUGGESTED_IMAGE = "rocm/composable_kernel:ck_ub24.04_rocm7.1.1_develop"
