"""Every choice between two ways to compute one result, each with its named threshold."""
