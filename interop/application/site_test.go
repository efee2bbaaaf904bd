package application

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/interop/internal/guide"
	"github.com/stitch/stitch/interop/internal/release"
)

const (
	hookSecret = "the-hooks-secret"
	// patience outlasts the minute in which a dead instance is noticed.
	patience = 90 * time.Second
)

var example = filepath.Join(program.Root(), "examples", "fastapi")

// A deployment is the application behind a relay, behind a default nginx.
type deployment struct {
	guide                    *guide.Page
	command                  release.Command
	app, relay, nginx        site
	appProcess, relayProcess *process
}

// A process can be started again, at the same address.
type process struct {
	*program.Server
	at   site
	line string
	env  []string
}

func (p *process) start(t *testing.T) *process {
	cmd := exec.Command("sh", "-c", p.line)
	cmd.Dir, cmd.Env = example, p.env
	p.Server = program.Serve(t, string(p.at), cmd)
	return p
}

// deploy runs the guide's commands, with more routes for the application and more flags for the relay.
func deploy(t *testing.T, flags ...string) *deployment {
	page := guide.Read(t, "backend.md", nil)
	d := &deployment{guide: page, command: release.Current(t), app: site(page.Addr("8000")), relay: site(page.Addr("8485"))}
	lines := strings.SplitN(page.Block(t, "uvicorn app:app"), "\n", 3)
	hook, commands := lines[1], lines[2] // the first makes a secret, and the test has its own
	uvicorn, relay, _ := strings.Cut(strings.TrimSuffix(commands, " &\n"), " &\n")
	env := []string{
		"HOOK_SECRET=" + hookSecret,
		"ANSWERS_DB=" + filepath.Join(t.TempDir(), "answers.db"),
		"PATH=" + filepath.Dir(program.Python(t)) + ":" + filepath.Dir(string(d.command)) + ":" + os.Getenv("PATH"),
	}
	start := func(at site, line string) *process {
		return (&process{at: at, line: hook + "; exec " + line, env: env}).start(t)
	}
	d.appProcess = start(d.app, strings.Replace(uvicorn, "app:app", "whole_site:app", 1))
	d.relayProcess = start(d.relay, relay+" "+strings.Join(flags, " "))
	d.nginx = site(program.DefaultNginx(t, string(d.relay)))
	return d
}

// anotherRelay starts one with only these flags in front of the application.
func (d *deployment) anotherRelay(t *testing.T, flags ...string) (site, *program.Server) {
	addr := program.FreeAddr(t)
	return site(addr), program.Serve(t, addr, d.command.Relay(addr, d.app.url(""), flags...))
}

// A site is an address at which the application can be reached.
type site string

func (s site) url(path string) string { return "http://" + string(s) + path }

// request has no Authorization if token is empty.
func (s site) request(t *testing.T, method, path, token, body string) *http.Request {
	req, err := http.NewRequestWithContext(t.Context(), method, s.url(path), strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("Content-Type", "application/json")
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	return req
}

// plain neither resumes nor follows a redirect.
var plain = &http.Client{
	Timeout:       patience,
	Transport:     &http.Transport{DisableKeepAlives: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

func send(t *testing.T, client *http.Client, req *http.Request) *http.Response {
	t.Helper()
	resp, err := client.Do(req)
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	return resp
}

func (s site) do(t *testing.T, method, path, token string) *http.Response {
	t.Helper()
	return send(t, plain, s.request(t, method, path, token, ""))
}

func text(t *testing.T, resp *http.Response) string {
	t.Helper()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, resp.StatusCode, "%s", body)
	return string(body)
}

// login returns a new token, which lasts two seconds.
func (s site) login(t *testing.T, user string) string {
	t.Helper()
	return text(t, s.do(t, "POST", "/login/"+user, ""))
}

type savedAnswer struct{ Text, Outcome string }

// saved waits until the user's only answer has an outcome.
func (s site) saved(t *testing.T, user string) savedAnswer {
	t.Helper()
	var answers []savedAnswer
	await(t, "the answer was not saved", func() bool {
		require.NoError(t, json.Unmarshal([]byte(text(t, s.do(t, "GET", "/answers", s.login(t, user)))), &answers))
		require.Len(t, answers, 1, "the application must have run once")
		return answers[0].Outcome != "running"
	})
	return answers[0]
}

// await asks on the test's own goroutine, so that done may use require.
func await(t *testing.T, failure string, done func() bool) {
	t.Helper()
	for began := time.Now(); !done(); time.Sleep(100 * time.Millisecond) {
		require.Less(t, time.Since(began), patience, failure)
	}
}

// The guide must be enough in an empty directory, so it quotes its files whole.
func TestTheGuideQuotesItsFiles(t *testing.T) {
	page := guide.Read(t, "backend.md", nil)
	for _, name := range []string{"users.py", "app.py"} {
		source, err := os.ReadFile(filepath.Join(example, name))
		require.NoError(t, err)
		assert.Contains(t, page.Text, "`"+name+"`:\n\n```python\n"+string(source)+"```\n")
	}
	assert.Equal(t, 2, strings.Count(page.Text, "```python"))
}
