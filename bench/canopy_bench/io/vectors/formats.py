"""How vector files are told from others, with no geospatial library."""

KML_SUFFIXES = (".kml", ".kmz")
LAYER_SUFFIXES = (".gpkg", ".shp", ".geojson")
VECTOR_SUFFIXES = (*LAYER_SUFFIXES, *KML_SUFFIXES, ".json")
SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
FORMATS = "a GeoPackage, GeoJSON, shapefile, KML or KMZ"


def vector_members(members: list[str]) -> list[str]:
    """Returns an archive's vector files and geodatabases. Beside these, KML is a copy to view, and JSON is metadata."""

    def ending_in(*suffixes: str) -> list[str]:
        return [member for member in members if member.lower().endswith(suffixes)]

    databases = {member[: member.index(".gdb/") + len(".gdb")] for member in members if ".gdb/" in member}
    only_json = members if members == ending_in(".json") else []
    return ending_in(*LAYER_SUFFIXES) + sorted(databases) or ending_in(*KML_SUFFIXES) or only_json
