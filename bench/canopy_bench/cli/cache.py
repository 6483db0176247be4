"""`bench cache`."""

from canopy_bench.core.cache import Cache
from canopy_bench.workflows.requests.tasks import CacheRequest


def execute(request: CacheRequest) -> None:
    cache = Cache()
    if request.clear:
        cache.trim(0)
    sizes = [entry.size for entry in cache.entries()]
    print(f"{cache.folder}: {len(sizes):,} entries, {sum(sizes) / 2**30:.2f} of {cache.limit / 2**30:g} GiB.")
