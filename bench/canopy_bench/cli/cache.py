"""`bench cache`."""

from argparse import Namespace

from canopy_bench.core.cache import Cache


def execute(arguments: Namespace) -> None:
    cache = Cache()
    if arguments.clear:
        cache.trim(0)
    sizes = [entry.size for entry in cache.entries()]
    print(f"{cache.folder}: {len(sizes):,} entries, {sum(sizes) / 2**30:.2f} of {cache.limit / 2**30:g} GiB.")
