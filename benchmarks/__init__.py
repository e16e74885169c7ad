"""Measurements that take minutes. Run each as `python -m benchmarks.<name>`."""
