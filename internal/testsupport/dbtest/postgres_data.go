package dbtest

import (
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

// emptyData is what initdb made for this process's first server. To copy it takes a tenth of the time.
var emptyData struct {
	sync.Mutex
	files fs.FS
}

// makeData gives the server the data directory of an empty one.
func (p *Postgres) makeData(t testing.TB) {
	t.Helper()
	emptyData.Lock()
	defer emptyData.Unlock()
	data := filepath.Join(p.dir, "data")
	if emptyData.files != nil {
		require.NoError(t, os.CopyFS(data, emptyData.files))
		require.NoError(t, os.Chmod(data, 0o700)) //nolint:gosec // it is a directory
		handOver(t, data)
		return
	}

	initdb := p.command(t, "initdb", "--pgdata=data", "--username=postgres", "--no-sync", "--locale=C", "--encoding=UTF8",
		"--auth=scram-sha-256", "--pwfile="+writeForAll(t, p.dir, "password", PostgresPassword))
	out, err := initdb.CombinedOutput()
	require.NoError(t, err, string(out))
	made, files := os.DirFS(data), fstest.MapFS{}
	require.NoError(t, fs.WalkDir(made, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		files[name] = &fstest.MapFile{Mode: entry.Type()}
		if !entry.IsDir() {
			files[name].Data, err = fs.ReadFile(made, name)
		}
		return err
	}))
	emptyData.files = files
}
