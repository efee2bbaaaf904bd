-- The least of writes. It needs no room, but waits for the log and for a synchronous standby as any other does.
SELECT FROM stitch_schema FOR KEY SHARE
