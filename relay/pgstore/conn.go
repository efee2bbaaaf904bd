package pgstore

import (
	"cmp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// A session is what is known of a connection, for as long as it is open.
type session struct {
	// direct says that it has a session of the server to itself. Behind a pooler, no
	// setting, prepared statement or LISTEN would last to the next transaction.
	direct     bool
	configured bool            // it is direct, and has its settings
	prepared   map[string]bool // by name
	lock       int64           // the advisory lock that its transactions hold
}

// A conn is a connection that has been lent. It sends and receives PostgreSQL's messages itself:
// after a failed read pgx would cancel the transaction, and it cannot order a batch as send does.
type conn struct {
	*pgx.Conn
	*session
	kept      bool // its user has taken it for good
	broken    bool
	preparing []string // by the batch that is being sent
}

// cut makes every read and write fail. It may be called beside them.
func (c *conn) cut() { _ = c.PgConn().Conn().SetDeadline(time.Unix(1, 0)) } // it fails only if they do already

// send runs the statements of an open transaction, and commits it, in one round trip.
//
// Those that write are bound first, and then run by the one message that also commits, after those that only read.
// The server starts on a message only once it has all of it. So a client that vanishes half
// way leaves no lock behind, even where a pooler keeps its session alive.
func (c *conn) send(statements []statement) error {
	var (
		reads, writes []statement
		last          strings.Builder
	)
	out := c.PgConn().Frontend()
	for _, s := range statements {
		var err error
		switch {
		case !s.writes:
			reads = append(reads, s)
			err = c.execute(s)
		case len(s.args) == 0:
			writes = append(writes, s)
			last.WriteString(s.sql + ";")
		default:
			writes = append(writes, s)
			err = c.bind(s.name, s)
			last.WriteString(`FETCH ALL FROM "` + s.name + `";`)
		}
		if err != nil {
			return err
		}
	}
	replies := 1
	if len(writes) == 0 {
		out.SendParse(&pgproto3.Parse{Query: "COMMIT"})
		out.SendBind(new(pgproto3.Bind))
		out.SendExecute(new(pgproto3.Execute))
		out.SendSync(new(pgproto3.Sync))
	} else {
		out.SendSync(new(pgproto3.Sync))
		out.SendQuery(&pgproto3.Query{String: last.String() + "COMMIT"})
		replies++
	}
	err := c.exchange(append(reads, writes...), replies)
	for _, name := range c.preparing {
		c.prepared[name] = err == nil
	}
	c.preparing = nil
	if err != nil && !c.broken {
		c.broken = c.sendAlone("ROLLBACK") != nil
	}
	return err
}

// sendAlone runs a command that cannot be part of a transaction.
func (c *conn) sendAlone(sql string) error {
	c.PgConn().Frontend().SendQuery(&pgproto3.Query{String: sql})
	return c.exchange(nil, 1)
}

func (c *conn) execute(s statement) error {
	if err := c.bind("", s); err != nil {
		return err
	}
	out := c.PgConn().Frontend()
	if s.scan != nil {
		out.SendDescribe(&pgproto3.Describe{ObjectType: 'P'})
	}
	out.SendExecute(new(pgproto3.Execute))
	return nil
}

// bind gives a statement its arguments. A direct session keeps it prepared.
func (c *conn) bind(portal string, s statement) error {
	types := new(pgconn.StatementDescription)
	for _, arg := range s.args {
		t, _ := c.TypeMap().TypeForValue(arg) // each is of a type that pgx knows
		types.ParamOIDs = append(types.ParamOIDs, t.OID)
	}
	var params pgx.ExtendedQueryBuilder
	if err := params.Build(c.TypeMap(), types, s.args); err != nil {
		return err
	}
	out, name := c.PgConn().Frontend(), ""
	if c.direct {
		name = "stitch_" + s.name
	}
	if !c.prepared[name] {
		if c.direct { // a batch that failed may have prepared it
			out.SendClose(&pgproto3.Close{ObjectType: 'S', Name: name})
			c.preparing = append(c.preparing, name)
		}
		out.SendParse(&pgproto3.Parse{Name: name, Query: s.sql, ParameterOIDs: types.ParamOIDs})
	}
	out.SendBind(&pgproto3.Bind{
		DestinationPortal: portal, PreparedStatement: name, Parameters: params.ParamValues,
		ParameterFormatCodes: params.ParamFormats, ResultFormatCodes: []int16{pgx.BinaryFormatCode},
	})
	return nil
}

// exchange sends what is queued, and gives each result to the next of the statements,
// until the server has said so many times that it is ready. It returns the first error.
func (c *conn) exchange(statements []statement, readies int) (failure error) {
	frontend := c.PgConn().Frontend()
	var r *row
	for err := frontend.Flush(); readies > 0; {
		var message pgproto3.BackendMessage
		if err == nil {
			message, err = frontend.Receive()
		}
		if err != nil {
			c.broken = true
			return cmp.Or(failure, err)
		}
		switch m := message.(type) {
		case *pgproto3.RowDescription:
			r = &row{types: c.TypeMap(), fields: column(m.Fields, func(f pgproto3.FieldDescription) pgconn.FieldDescription {
				return pgconn.FieldDescription{DataTypeOID: f.DataTypeOID, Format: f.Format}
			})}
		case *pgproto3.DataRow:
			if failure == nil && len(statements) > 0 && statements[0].scan != nil {
				r.values = m.Values
				failure = statements[0].scan(r)
			}
		case *pgproto3.CommandComplete:
			statements = statements[min(1, len(statements)):]
		case *pgproto3.ErrorResponse:
			failure = cmp.Or[error](failure, pgconn.ErrorResponseToPgError(m))
		case *pgproto3.ReadyForQuery:
			readies--
		}
	}
	return failure
}
