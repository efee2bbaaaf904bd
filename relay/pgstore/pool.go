package pgstore

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// maxConns is the most connections that carry batches. One more listens, and one asks about those that are overdue.
	maxConns = 8
	// connectTimeout applies unless the user has set one. pgx would wait two minutes for a host that has vanished.
	connectTimeout = 3 * time.Second
)

var (
	errStandby  = errors.New("the server is a standby, and the relay needs the primary; name it in the URL, or name every host")
	errReadOnly = errors.New("the server is read-only, and the relay needs the one that takes writes")
)

// A pool is the store's own connections. They are made as those of the user's pool are,
// but are not taken from it, so that a database that stalls leaves the application its own.
type pool struct {
	conns      *pgxpool.Pool
	statements map[string]statement
	turns      chan struct{} // has an element for each connection that carries a batch
	watchdog   *watchdog
	// severalHosts says that a server that is read-only may have been replaced by another.
	severalHosts bool
}

func newPool(config *pgxpool.Config, statements map[string]statement) *pool {
	p := &pool{statements: statements, turns: make(chan struct{}, min(config.MaxConns, maxConns))}
	config.MaxConns, config.MinConns, config.MinIdleConns = int32(cap(p.turns))+1, 0, 0 //nolint:gosec // it is small
	// A call that fails is sent again, so a ping before it would only cost a trip.
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }

	cc := config.ConnConfig
	cc.ConnectTimeout = cmp.Or(cc.ConnectTimeout, connectTimeout)
	p.severalHosts = slices.ContainsFunc(cc.Fallbacks, func(f *pgconn.FallbackConfig) bool { return f.Host != cc.Host || f.Port != cc.Port })
	validate := cc.ValidateConnect
	cc.ValidateConnect = func(ctx context.Context, pg *pgconn.PgConn) error {
		if validate != nil {
			if err := validate(ctx, pg); err != nil {
				return err
			}
		}
		return p.examine(ctx, pg)
	}
	p.conns, _ = pgxpool.NewWithConfig(context.Background(), config) // it fails only for a size under 1
	p.watchdog = newWatchdog(p.ended)
	return p
}

// close does not wait for a server that does not answer.
func (p *pool) close() {
	p.watchdog.close()
	go p.conns.Close()
}

func (p *pool) statement(name string, args ...any) statement {
	s := p.statements[name]
	s.args = args
	return s
}

const sessionKey = "stitch.session"

// examine refuses a server that is not the primary, so that pgx tries the next host.
func (p *pool) examine(ctx context.Context, pg *pgconn.PgConn) error {
	result := pg.ExecParams(ctx, "SELECT pg_backend_pid(), pg_is_in_recovery(), current_setting('transaction_read_only')::boolean", nil, nil, nil, nil).Read()
	if result.Err != nil {
		return result.Err
	}
	row := result.Rows[0]
	// A pooler makes up the process id that it tells its client.
	direct := string(row[0]) == strconv.FormatUint(uint64(pg.PID()), 10)
	pg.CustomData()[sessionKey] = &session{direct: direct, prepared: map[string]bool{}, lock: rand.Int64()} //nolint:gosec // it need only differ from others
	return p.refuse(role{Standby: string(row[1]) == "t", ReadOnly: string(row[2]) == "t"})
}

// A role is what a server says of itself.
type role struct{ Standby, ReadOnly bool }

// refuse returns an error for a server that may be behind, so that what it says is no answer.
func (p *pool) refuse(r role) error {
	switch {
	case r.Standby:
		return errStandby
	case r.ReadOnly && p.severalHosts:
		return errReadOnly
	}
	return nil
}

// lend gives use a connection. Once ctx has ended, the watchdog decides how long use may go on.
func (p *pool) lend(ctx context.Context, use func(*conn) error) error {
	select {
	case p.turns <- struct{}{}:
		defer func() { <-p.turns }()
	case <-ctx.Done():
		return ctx.Err()
	}
	return p.acquire(ctx, func(c *conn) (wasCut bool, err error) {
		done := p.watchdog.watch(ctx, c.lock, c.cut)
		err = use(c)
		return done(), err
	})
}

// acquire takes no turn. It closes a connection that use leaves in doubt.
func (p *pool) acquire(ctx context.Context, use func(*conn) (wasCut bool, err error)) error {
	pooled, err := p.conns.Acquire(ctx)
	if err != nil {
		return err
	}
	defer pooled.Release()
	c := &conn{Conn: pooled.Conn()}
	c.session, _ = c.PgConn().CustomData()[sessionKey].(*session)
	wasCut, err := use(c)
	// After a refused write, the next connection may lead to a new primary.
	doubt := wasCut || (err != nil && codeOf(err) == "") || codeOf(err) == readOnly || c.broken
	if doubt || c.kept {
		pooled.Hijack() // left to the pool, one to a server that has vanished would keep its place there for 15 s
	}
	if doubt {
		c.cut()
		closeConn(c.Conn)
	}
	return err
}

// ended returns those of the sessions' locks that no transaction holds on the primary.
func (p *pool) ended(ctx context.Context, locks []int64) ([]int64, error) {
	var free []value[int64]
	err := p.acquire(ctx, func(c *conn) (bool, error) {
		stop := context.AfterFunc(ctx, c.cut)
		err := p.transact(c, into(&free, p.statement("ended", locks)))
		return !stop(), err
	})
	return column(free, func(v value[int64]) int64 { return v.Is }), err
}

// transact makes the statements one transaction, in one round trip. Only if it succeeds do the rows that they scanned count.
func (p *pool) transact(c *conn, statements ...statement) error {
	var server []role
	start := []statement{p.statement("transaction"), into(&server, p.statement("role", c.lock))}
	if !c.configured {
		start = append(start, p.statement("settings", c.direct))
	}
	err := c.send(append(start, statements...))
	c.configured = c.configured || (c.direct && err == nil)
	if len(server) > 0 {
		err = cmp.Or(p.refuse(server[0]), err)
	}
	return err
}

func closeConn(c *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	_ = c.Close(ctx) // its socket is closed in any case
}
