-- Gives the empty end of each table back to the disk. It passes over a table that the role does not own.
VACUUM (SKIP_LOCKED, TRUNCATE) stitch_chunks, stitch_streams
