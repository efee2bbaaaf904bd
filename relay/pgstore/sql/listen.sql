-- The channel's name is a secret, and pg_stat_activity would show a plain statement with it.
DO $stitch$ BEGIN EXECUTE format('LISTEN %I', (SELECT channel FROM stitch_schema)); END $stitch$
