package pgstore

import (
	"embed"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// A statement is SQL with its arguments.
type statement struct {
	name string
	sql  string
	// writes says that it takes locks that others may wait for. If it has arguments, it must return rows.
	writes bool
	args   []any
	scan   func(*row) error // nil if its rows are not wanted
}

//go:embed sql/*.sql
var sqlFiles embed.FS

var (
	tableName = regexp.MustCompile(`\bstitch_(schema|streams|chunks)\b`)
	writing   = regexp.MustCompile(`\b(INSERT|UPDATE|DELETE|LOCK|SHARE|LISTEN|pg_notify)\b`)
)

// loadStatements returns the statement of each file in sql/, by its name with no extension.
func loadStatements(o Options) map[string]statement {
	statements := map[string]statement{}
	files, _ := sqlFiles.ReadDir("sql") // they are embedded
	for _, file := range files {
		text, _ := sqlFiles.ReadFile("sql/" + file.Name())
		s := statement{name: strings.TrimSuffix(file.Name(), ".sql"), sql: string(text), writes: writing.Match(text)}
		if o.Schema != "" {
			s.sql = tableName.ReplaceAllStringFunc(s.sql, func(table string) string { return pgx.Identifier{o.Schema}.Sanitize() + "." + table })
		}
		statements[s.name] = s
	}
	return statements
}

// into has the rows of a statement scanned into structs, with a field for each column in turn.
func into[Row any](rows *[]Row, s statement) statement {
	s.scan = func(r *row) error {
		scanned, err := pgx.RowToStructByPos[Row](r)
		*rows = append(*rows, scanned)
		return err
	}
	return s
}

// A value is a row with one column.
type value[T any] struct{ Is T }

// column returns one field of each item, as the array that a statement unnests.
func column[Item, T any](items []Item, field func(Item) T) []T {
	values := make([]T, len(items))
	for i, item := range items {
		values[i] = field(item)
	}
	return values
}

// A row is the pgx.CollectableRow of each row of a result in turn.
type row struct {
	pgx.CollectableRow // for Values, which no scan calls
	types              *pgtype.Map
	fields             []pgconn.FieldDescription
	values             [][]byte
	plans              []pgtype.ScanPlan // made for the first row
}

func (r *row) FieldDescriptions() []pgconn.FieldDescription { return r.fields }

func (r *row) RawValues() [][]byte { return r.values }

func (r *row) Scan(targets ...any) error {
	for i, target := range targets {
		if i == len(r.plans) {
			r.plans = append(r.plans, r.types.PlanScan(r.fields[i].DataTypeOID, r.fields[i].Format, target))
		}
		if err := r.plans[i].Scan(r.values[i], target); err != nil {
			return err
		}
	}
	return nil
}
