from check_cases import host_callback  # noqa: F401
