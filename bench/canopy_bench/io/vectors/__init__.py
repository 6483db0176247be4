"""The one reader of GeoPackages, GeoJSON, shapefiles and KML, zipped or not: for labels and for areas."""
