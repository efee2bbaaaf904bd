package feed_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/feed"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func file(t testing.TB, content string) string {
	name := filepath.Join(t.TempDir(), "cursor")
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	return name
}

// folder returns the content of each file beside name.
func folder(t *testing.T, name string) map[string]string {
	entries, err := os.ReadDir(filepath.Dir(name))
	require.NoError(t, err)
	files := map[string]string{}
	for _, e := range entries {
		content, err := os.ReadFile(filepath.Join(filepath.Dir(name), e.Name()))
		require.NoError(t, err)
		files[e.Name()] = string(content)
	}
	return files
}

func followTwo(t *testing.T, c feed.Checkpoint, handle func(transport.Message) error) error {
	server := start(t, ssetest.Script{Events: ssetest.Numbered(2), Replay: ssetest.FromStart})
	return feed.Follow(get(t.Context(), server.URL), feed.Options{Policy: &transport.Policy{Rules: transport.Rules{Close: transport.CloseEnd}}, Checkpoint: c}, handle)
}

func TestAFileIsOneLine(t *testing.T) {
	name := filepath.Join(t.TempDir(), "cursor")
	cursor, err := feed.File(name).Load(t.Context())
	require.NoError(t, err)
	assert.Empty(t, cursor)
	require.NoError(t, feed.File(name).Save(t.Context(), `[{"topic":"é","offset":7}]`))
	assert.Equal(t, map[string]string{"cursor": `[{"topic":"é","offset":7}]` + "\n"}, folder(t, name))

	assert.ErrorContains(t, feed.File(name).Save(t.Context(), "two\nlines"), "not a line of text")
	cursor, err = feed.File(name).Load(t.Context())
	require.NoError(t, err)
	assert.Equal(t, `[{"topic":"é","offset":7}]`, cursor)
}

func TestAFileAsPeopleSaveIt(t *testing.T) {
	for _, text := range []string{"1", "1\n", "\n1\n", "1\n \n", "\uFEFF\r\n 1\r\n\t\r\n"} {
		cursor, err := feed.File(file(t, text)).Load(t.Context())
		require.NoError(t, err)
		assert.Equal(t, "1", cursor, "%q", text)
	}
}

func TestAFileThatIsNoCheckpointIsLeftAlone(t *testing.T) {
	for text, cause := range map[string]string{"my\nnotes\n": "one line", "\xff\xfe1\x00": "UTF-16", strings.Repeat("x", 2<<20): "too large"} {
		name := file(t, text)
		assert.ErrorContains(t, followTwo(t, feed.File(name), ignore), cause)
		assert.Equal(t, map[string]string{"cursor": text}, folder(t, name))
	}
	assert.ErrorContains(t, followTwo(t, feed.File(t.TempDir()), ignore), "not a regular file")
	assert.ErrorIs(t, followTwo(t, feed.File(filepath.Join(t.TempDir(), "no", "folder")), ignore), os.ErrNotExist)
}

func TestAFileThatWasNamedByMistakeIsKept(t *testing.T) {
	const body = `{"model":"m","input":"an hour's work"}` + "\r\n"
	name := file(t, body)
	require.NoError(t, os.WriteFile(name+".orig", []byte("older"), 0o600))
	for range 2 {
		require.NoError(t, followTwo(t, feed.File(name), ignore))
		assert.Equal(t, map[string]string{"cursor": "2\n", "cursor.lock": "", "cursor.orig": "older", "cursor.orig.orig": body}, folder(t, name))
	}

	fresh := filepath.Join(t.TempDir(), "cursor")
	for range 2 {
		require.NoError(t, followTwo(t, feed.File(fresh), ignore))
		assert.Equal(t, map[string]string{"cursor": "2\n", "cursor.lock": ""}, folder(t, fresh))
	}
}

func TestTwoFollowersCannotShareAFile(t *testing.T) {
	name := file(t, "")
	link := filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(name, link))
	first := feed.File(name)
	type wrapper struct{ feed.Checkpoint }
	require.NoError(t, followTwo(t, first, func(transport.Message) error {
		for _, second := range []feed.Checkpoint{first, feed.File(link), wrapper{feed.File(name)}} {
			assert.ErrorIs(t, followTwo(t, second, ignore), feed.ErrInUse)
		}
		_, err := feed.File(name).Load(t.Context()) // looking is no following
		return err
	}))
	assert.NoError(t, followTwo(t, feed.File(link), ignore), "once the first has returned")
}

func TestAFileMayBeALink(t *testing.T) {
	for _, target := range []string{file(t, "1\n"), filepath.Join(t.TempDir(), "cursor")} {
		link := filepath.Join(t.TempDir(), "link")
		require.NoError(t, os.Symlink(target, link))
		require.NoError(t, followTwo(t, feed.File(link), ignore))
		leadsTo, err := os.Readlink(link)
		require.NoError(t, err)
		assert.Equal(t, target, leadsTo)
		assert.Equal(t, "2\n", folder(t, target)["cursor"])
	}
}
