import importlib
import os
import pkgutil
import platform
import sys

import benchmarks

os.environ["RAPTORBT_NO_VERSION_CHECK"] = "1"

if __name__ == "__main__":
    # A module whose name starts with an underscore only helps the others.
    offered = [
        each.name for each in pkgutil.iter_modules(benchmarks.__path__) if not each.name.startswith("_")
    ]
    wanted = sys.argv[1:] or offered
    if unknown := set(wanted) - set(offered):
        sys.exit(f"unknown benchmark {unknown.pop()!r}; choose from: {', '.join(offered)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in wanted:
        print(f"\n== {name}", flush=True)
        importlib.import_module(f"benchmarks.{name}").main()
