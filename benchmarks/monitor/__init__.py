"""How often `ecp monitor` raises a false alarm in a year, and how soon it raises a true one."""
