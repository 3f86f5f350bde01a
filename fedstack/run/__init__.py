"""A role's life, and the launcher of local runs."""
