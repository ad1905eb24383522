import os
import pkgutil
import platform
import subprocess
import sys
import time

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
    failed = []
    for name in wanted:
        print(f"\n== {name}", flush=True)
        # A process each, so that none is timed in another's leftovers, or stopped by another's missing peer.
        began, program = time.perf_counter(), f"from benchmarks.{name} import main; main()"
        if subprocess.run([sys.executable, "-c", program], check=False).returncode:
            failed.append(name)
        print(f"({(time.perf_counter() - began) / 60:.1f} minutes)", flush=True)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
