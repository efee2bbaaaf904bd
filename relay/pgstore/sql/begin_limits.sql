-- Runs begin under one lock. A batch must not wait long for it, with a connection that others
-- need. Nor may it stay with an instance whose machine has vanished in the middle of a batch.
SELECT FROM set_config('lock_timeout', '1s', true) AS lock_timeout,
            set_config('tcp_keepalives_idle', '3', true) AS idle,
            set_config('tcp_keepalives_interval', '1', true) AS every,
            set_config('tcp_keepalives_count', '3', true) AS times
