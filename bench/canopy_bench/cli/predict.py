"""`bench predict`."""

from canopy_bench.core.pictures import is_our_picture
from canopy_bench.workflows.predict import map_task
from canopy_bench.workflows.requests.models import PredictRequest


def execute(request: PredictRequest) -> None:
    for path in map_task(request):
        picture = path.with_suffix(".png")
        is_pictured = path.suffix.lower().startswith(".tif") and picture.exists() and is_our_picture(picture)
        print(f"Wrote {path} and {picture.name}." if is_pictured else f"Wrote {path}.")
