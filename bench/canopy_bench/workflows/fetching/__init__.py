"""`bench fetch`: from a place and a year to a task. Only this needs the extra `fetch`."""

# Imported before all else, so that the extra which a user is told to install is the whole of what is needed.
import planetary_computer  # noqa: F401
import pystac_client  # noqa: F401
