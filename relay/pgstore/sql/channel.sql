SELECT channel FROM stitch_schema
