package pgstore

import (
	"context"
	"encoding/hex"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

func (postgres) Node(context.Context, string) (string, error) { return "", nil }

// Listen sends no LISTEN through a pooler, where it would stay with the server's
// session, and bring notifications to whichever client had that next.
func (p postgres) Listen(ctx context.Context, _ string) (driver.Listener, error) {
	l := &listener{db: p.database}
	err := p.withConn(ctx, func(c *conn) error {
		if !c.direct {
			return nil
		}
		if err := p.transact(c, p.statement("listen")); err != nil {
			return err
		}
		l.conn, c.kept = c.Conn, true
		return nil
	})
	return l, err
}

// A listener hears of all streams on one channel. A notification is "ping", or "changed" or "stopped" and some ids.
// An id may be followed by a field "=<token>=<chunk in hex>".
type listener struct {
	db   *database
	conn *pgx.Conn // nil behind a pooler: it hears nothing, so the engine polls
}

func (*listener) Subscribe(context.Context, []driver.Topic, []driver.Topic) (bool, error) {
	return true, nil
}

func (l *listener) Ping(ctx context.Context) error {
	if l.conn == nil {
		return nil
	}
	return l.db.run(ctx, l.db.statement("ping"))
}

func (l *listener) Receive(ctx context.Context) (notices []driver.Notice, err error) {
	if l.conn == nil {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	notification, err := l.conn.WaitForNotification(ctx)
	if notification == nil {
		return nil, err
	}
	kind, ids, _ := strings.Cut(notification.Payload, " ")
	if kind == "ping" {
		return []driver.Notice{{Kind: driver.Pong}}, nil
	}
	for id := range strings.FieldsSeq(ids) {
		if news, ok := strings.CutPrefix(id, "="); ok && len(notices) > 0 {
			last := &notices[len(notices)-1]
			last.Token, last.Entries = parseNews(news)
			continue
		}
		notices = append(notices, driver.Notice{Kind: driver.Changed, Topic: driver.Topic{ID: id}})
		if kind == "stopped" {
			notices = append(notices, driver.Notice{Kind: driver.Changed, Topic: driver.Topic{ID: id, Stops: true}})
		}
	}
	return notices, nil
}

// parseNews may give fewer entries than were added, or none. Readers then fetch the rest.
func parseNews(news string) (token string, entries []driver.Entry) {
	token, encoded, _ := strings.Cut(news, "=")
	chunk, _ := hex.DecodeString(encoded)
	entries, _, _ = decodePage([][]byte{chunk}, 0, store.PageBytes)
	return token, entries
}

func (*listener) Interrupt() {}

func (l *listener) Close() {
	if l.conn != nil {
		closeConn(l.conn)
	}
}
