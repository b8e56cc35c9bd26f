"""skddm and its peers side by side: ``python -m benchmarks TASK --data DIR``."""
