"""How vector files are told from others, with no geospatial library."""

KML_SUFFIXES = (".kml", ".kmz")
LAYER_SUFFIXES = (".gpkg", ".shp", ".geojson")
VECTOR_SUFFIXES = (*LAYER_SUFFIXES, *KML_SUFFIXES, ".json")
SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
FORMATS = "a GeoPackage, GeoJSON, shapefile, KML or KMZ"


def vector_members(members: list[str]) -> list[str]:
    """The vector files and geodatabases in an archive. A KML beside them is taken for a copy to view."""
    files = [member for member in members if member.lower().endswith(LAYER_SUFFIXES)]
    databases = {member[: member.index(".gdb/") + len(".gdb")] for member in members if ".gdb/" in member}
    return files + sorted(databases) or [member for member in members if member.lower().endswith(KML_SUFFIXES)]
