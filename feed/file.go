package feed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/textfile"
)

// ErrInUse means that another follower, in this process or another, has the same [File].
var ErrInUse = errors.New("another follower is using it")

// maxCursorSize is far over what servers accept in a header.
const maxCursorSize = 1 << 20

// File returns a checkpoint that is one line of text in a file, the same as that of
// stitch tail --checkpoint. The file need not exist, and may be a symbolic link. It is
// synced and replaced in one step, by way of NAME.new, so a crash leaves it whole.
//
// A follower locks NAME.lock until it returns or dies, and a second one gets [ErrInUse].
// Any one line could be a cursor, so the first follower of a file that holds one keeps
// a copy, NAME.orig, in case the name was a mistake. More than one line is an error.
func File(name string) Checkpoint { return file(name) }

type file string

func (f file) Load(ctx context.Context) (string, error) {
	if held, ok := ctx.Value(locksKey{}).(*locks); ok {
		if err := f.claim(held); err != nil {
			return "", err
		}
	}
	cursor, _, err := f.read()
	return cursor, err
}

// read returns the cursor, and the file's content as it is.
func (f file) read() (cursor string, content []byte, err error) {
	switch info, err := os.Stat(string(f)); {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil, nil
	case err != nil:
		return "", nil, err
	case !info.Mode().IsRegular():
		return "", nil, fmt.Errorf("%s is not a regular file", f)
	case info.Size() > maxCursorSize:
		return "", nil, fmt.Errorf("%s is not a checkpoint: it is too large", f)
	}
	if content, err = os.ReadFile(string(f)); err != nil {
		return "", nil, err
	}
	text, err := textfile.Text(content)
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w", f, err)
	}
	cursor = strings.Trim(string(text), " \t\r\n")
	if !request.FitsHeader(cursor) {
		return "", nil, fmt.Errorf("%s is not a checkpoint, which is one line of text", f)
	}
	return cursor, content, nil
}

// claim makes the file this follower's. It leaves nothing beside a file that is no checkpoint.
func (f file) claim(held *locks) error {
	cursor, content, err := f.read()
	if err != nil {
		return err
	}
	path, err := f.resolve()
	if err != nil {
		return fmt.Errorf("the file cannot be saved: %w", err)
	}
	lock := flock.New(path + ".lock")
	if _, err := os.Stat(lock.Path()); cursor != "" && errors.Is(err, fs.ErrNotExist) {
		if err := keepCopy(path, content); err != nil {
			return err
		}
	}
	switch locked, err := lock.TryLock(); {
	case err != nil:
		return err
	case !locked:
		return fmt.Errorf("%s: %w", f, ErrInUse)
	}
	*held = append(*held, lock)
	// A folder that cannot be written is better found now than after the first event.
	if err := writeSynced(path+".new", os.O_TRUNC, nil); err != nil {
		return fmt.Errorf("the file cannot be saved: %w", err)
	}
	return os.Remove(path + ".new")
}

// keepCopy overwrites no earlier copy.
func keepCopy(path string, content []byte) error {
	for path += ".orig"; ; path += ".orig" {
		if err := writeSynced(path, os.O_EXCL, content); !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
}

func (f file) Save(_ context.Context, cursor string) error {
	if len(cursor) >= maxCursorSize || !request.FitsHeader(strings.Trim(cursor, " \t")) {
		return errors.New("the cursor is not a line of text that a request could send back")
	}
	path, err := f.resolve()
	if err != nil {
		return err
	}
	// The folder is not synced: if power fails the older cursor may come back, which only repeats events.
	if err := writeSynced(path+".new", os.O_TRUNC, []byte(cursor+"\n")); err != nil {
		return err
	}
	return os.Rename(path+".new", path) //nolint:gosec // the user names it
}

// resolve returns the path with no links in it, since a rename would replace a link. It creates a missing file.
func (f file) resolve() (string, error) {
	switch info, err := os.Stat(string(f)); { //nolint:gosec // the user names it
	case errors.Is(err, fs.ErrNotExist):
		if err := writeSynced(string(f), 0, nil); err != nil {
			return "", err
		}
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is not a regular file", f)
	}
	return filepath.EvalSymlinks(string(f))
}

func writeSynced(path string, flag int, content []byte) error {
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, 0o600) //nolint:gosec // the user names it
	if err != nil {
		return err
	}
	if len(content) == 0 {
		return out.Close()
	}
	_, err = out.Write(content)
	return errors.Join(err, out.Sync(), out.Close())
}

// locks are what a follower holds until it returns. They travel in Load's
// context, so that a File is locked also when another Checkpoint wraps it.
type locks []io.Closer

type locksKey struct{}

func (l *locks) in(ctx context.Context) context.Context { return context.WithValue(ctx, locksKey{}, l) }

func (l *locks) release() {
	for _, lock := range *l {
		_ = lock.Close() // at worst the process's end releases it
	}
}
