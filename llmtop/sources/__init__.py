"""Where records come from: logs, routes, GPUs and the process table."""
