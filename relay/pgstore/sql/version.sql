SELECT coalesce(max(version), 0) FROM stitch_schema
