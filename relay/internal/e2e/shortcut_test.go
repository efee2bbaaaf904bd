package e2e

import (
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/nowait"
	"github.com/stitch/stitch/relay"
)

// asTheCommand gives a server the connections on which a run writes to its first client by itself.
func asTheCommand(server *httptest.Server) {
	server.Listener, server.Config.ConnContext = nowait.Listener{Listener: server.Listener}, nowait.ConnContext
}

// A reader that was not told of a change would find it only after its next heartbeat.
func TestAClientOnTheShortcutLearnsOfAllAtOnce(t *testing.T) {
	withEachStore(t, func(t *testing.T, o relay.Options) {
		for _, end := range []string{"∎", "⚡"} {
			j := newJob()
			s := serve(t, j.say("first"), o, asTheCommand)
			first := s.do("POST", "", "")
			require.Equal(t, "first", first.next())
			for n := range 20 {
				data := strings.Repeat(strconv.Itoa(n), 1+n*n*10) // up to twice what the shortcut takes
				j.say(data)
				line, err := first.lines.ReadString('\n')
				require.NoError(t, err)
				require.Equal(t, "data: "+data+"\n", line)
				first.lines.Discard(len("id: " + first.id(strconv.Itoa(n+2)) + "\n\n"))
			}
			if end == "∎" {
				j.finish()
				end = ":end S.21\n∎"
			} else {
				s.do("DELETE", first.location(), "")
			}
			assert.Equal(t, end, first.wire())
		}
	})
}
