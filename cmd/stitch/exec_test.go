//go:build unix

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/internal/testsupport/killtest"
	"github.com/stitch/stitch/ssetest"
)

func TestExecKeepsTheEventOutOfTheCommand(t *testing.T) {
	trap := filepath.Join(t.TempDir(), "trap")
	code := "$(touch " + trap + ");`touch " + trap + "`'\""
	large := strings.Repeat("x", 200_000)
	server := start(t, ssetest.Script{Events: []ssetest.Event{{ID: code, Type: code + "\x00", Data: code + "\ntwo"}, {Data: large}}})
	args := []string{"tail", server.URL, "--on-close", "end", "--exec"}

	r := stitch(append(args, `printf '%s|%s|' "$STITCH_EVENT_ID" "$STITCH_EVENT_TYPE"; cat`)...)
	assert.Equal(t, result{out: code + "|" + code + "\uFFFD|" + code + "\ntwo\n" + code + "|message|" + large + "\n"}, r)
	assert.NoFileExists(t, trap)
	assert.Equal(t, result{}, stitch(append(args, "true")...), "a command need not read")
	assert.Equal(t, result{out: `{"id":{"id":`}, stitch(append(args, "head -c 6", "--format", "json")...))
}

func TestExecSavesAfterEachSuccessAndEndsAtAFailure(t *testing.T) {
	name, server := file(t, ""), start(t, ssetest.Script{Events: ssetest.Numbered(4)})
	r := stitch("tail", server.URL, "--checkpoint", name, "--exec", `cat `+name+`; [ "$STITCH_EVENT_ID" != 3 ] || exit 7`)
	assert.Equal(t, result{code: exitFailed, out: "1\n2\n", err: `stitch: the command failed for the event with id "3": exit status 7` + "\n"}, r)
	assert.Equal(t, result{out: "event 3\nevent 4\n"}, stitch("tail", server.URL, "--checkpoint", name, "--on-close", "end", "--exec", "cat"))
}

func TestExecLeavesItsCommandTheUsualSignals(t *testing.T) {
	cmd := process(t, "tail", start(t, ssetest.Script{Events: ssetest.Numbered(1)}).URL, "--on-close", "end", "--exec", "yes | head -1")
	out, err := cmd.CombinedOutput()
	assert.NoError(t, err)
	assert.Equal(t, "y\n", string(out))
}

// shell runs a script in dir, with the command as $0 and url as $1.
func shell(t *testing.T, dir, script, url string) *exec.Cmd {
	self, _ := os.Executable()
	cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", script, self, url)
	cmd.Dir, cmd.Env = dir, process(t).Env
	return cmd
}

const tailWithCheckpoint = `"$0" tail "$1" -s --feed --delay 0 --checkpoint cursor `

func TestAKilledExecSkipsNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	result := killtest.Run(t, 120, 12, func(url string) *exec.Cmd {
		return shell(t, dir, "exec "+tailWithCheckpoint+`--exec 'read n; echo $n'`, url)
	})
	assert.Zero(t, result.Skipped)
	assert.LessOrEqual(t, result.Repeated, result.Kills)
}
