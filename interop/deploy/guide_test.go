package deploy

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/program"
)

// A guide is docs/guides/production.md, with free ports in place of its own.
type guide struct {
	text  string
	ports map[string]string
}

// The guide's ports.
const (
	serverPort   = "8000"
	redisPort    = "6379"
	balancerPort = "8080"
)

var relayPorts = []struct{ listen, admin string }{{"8485", "9485"}, {"8486", "9486"}}

// readGuide keeps the addresses that it is given for some of the guide's ports.
func readGuide(t *testing.T, addrs map[string]string) *guide {
	text, err := os.ReadFile(filepath.Join(program.Root(), "docs", "guides", "production.md"))
	require.NoError(t, err)
	g := &guide{ports: map[string]string{}}
	g.text = regexp.MustCompile(`\b(6379|[89]\d\d\d)\b`).ReplaceAllStringFunc(string(text), func(port string) string {
		if g.ports[port] == "" {
			addr, ok := addrs[port]
			if !ok {
				addr = program.FreeAddr(t)
			}
			g.ports[port] = portOf(addr)
		}
		return g.ports[port]
	})
	return g
}

func portOf(addr string) string { return addr[strings.LastIndex(addr, ":")+1:] }

func (g *guide) addr(port string) string { return "127.0.0.1:" + g.ports[port] }

// block returns the code block that has text.
func (g *guide) block(t *testing.T, text string) string {
	for _, match := range regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(g.text, -1) {
		if strings.Contains(match[1], text) {
			return match[1]
		}
	}
	require.FailNow(t, "the guide has no block with "+text)
	return ""
}

// followGuide starts Redis and the relays by the guide's commands.
func followGuide(t *testing.T, upstream string) (*guide, []*instance) {
	flags := strings.Fields(readGuide(t, nil).block(t, "redis-server"))[1:]
	g := readGuide(t, map[string]string{serverPort: upstream, redisPort: program.StartRedis(t, flags...).Addr})
	lines := strings.Split(strings.TrimSpace(g.block(t, "export ")), "\n")
	require.Len(t, lines, 1+len(relayPorts))
	var relays []*instance
	for n, ports := range relayPorts {
		relay := &instance{
			addr:  g.addr(ports.listen),
			admin: g.addr(ports.admin),
			env:   []string{strings.TrimPrefix(lines[0], "export ")},
			args:  strings.Fields(strings.TrimSuffix(lines[1+n], "&"))[1:],
		}
		relay.start(t)
		relays = append(relays, relay)
	}
	return g, relays
}

func (g *guide) startHAProxy(t *testing.T, moreServers string) string {
	program.HAProxy(t, g.addr(balancerPort), g.block(t, "option httpchk")+moreServers)
	return g.addr(balancerPort)
}

func (g *guide) startNginx(t *testing.T) string {
	program.Nginx(t, g.addr(balancerPort), g.block(t, "proxy_pass"))
	return g.addr(balancerPort)
}

func TestTheGuideWorks(t *testing.T) {
	program.Find(t, "curl", "apt-get install curl")
	for name, balance := range map[string]func(*guide, *testing.T) string{
		"haproxy": func(g *guide, t *testing.T) string { return g.startHAProxy(t, "") },
		"nginx":   (*guide).startNginx,
	} {
		t.Run(name, func(t *testing.T) {
			model := startModel(t, &model{words: 40, pace: 50 * time.Millisecond})
			g, _ := followGuide(t, model.url)
			balance(g, t)

			try := exec.Command("sh", "-c", g.block(t, "curl "))
			try.Dir = t.TempDir()
			out, err := try.Output()
			require.NoError(t, err)
			const key = `{"stream":true}`
			var words []string
			for _, match := range regexp.MustCompile(`data: (.*)\n`).FindAllStringSubmatch(string(out), -1) {
				words = append(words, match[1])
			}
			require.GreaterOrEqual(t, len(words), model.words)
			assert.Equal(t, model.answer(key), words[len(words)-model.words:])
			assert.Len(t, model.runsOf(key), 1)
		})
	}
}

func TestTheGuideAlertsOnMetricsThatExist(t *testing.T) {
	g, relays := followGuide(t, startModel(t, &model{}).url)
	metrics := relays[0].metrics(t)
	series := regexp.MustCompile(`(stitch_\w+_(?:total|up))(\{\w+="\w+"\})?`).FindAllString(g.text, -1)
	require.NotEmpty(t, series)
	for reason := range strings.SplitSeq(regexp.MustCompile(`reason=~"(.*?)"`).FindStringSubmatch(g.text)[1], "|") {
		series = append(series, `stitch_refusals_total{reason="`+reason+`"}`)
	}
	for _, name := range series {
		assert.Contains(t, metrics, "\n"+name)
	}
}

// The clients are plain, send each request once, and would show any refusal or break.
func TestARollingRestartRefusesNothingAndLosesNothing(t *testing.T) {
	t.Parallel()
	model := startModel(t, &model{words: 30, pace: 50 * time.Millisecond})
	g, relays := followGuide(t, model.url)
	balancer := g.startHAProxy(t, "")
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 20}}
	defer client.CloseIdleConnections()

	var clients sync.WaitGroup
	var done atomic.Bool
	var asked atomic.Int32
	defer clients.Wait()
	defer done.Store(true)
	for n := range 20 {
		clients.Go(func() {
			time.Sleep(time.Duration(n) * 70 * time.Millisecond)
			for !done.Load() {
				key := fmt.Sprint("key-", asked.Add(1))
				body, err := ask(t.Context(), client, balancer, key)
				if !assert.NoError(t, err) {
					return
				}
				words, err := readData(body)
				assert.NoError(t, err)
				assert.Equal(t, model.answer(key), words)
				assert.Len(t, model.runsOf(key), 1)
			}
		})
	}
	served := func(relay *instance) {
		await(t, "an instance got no work", func() bool { return strings.Contains(relay.Log(), `"end":"complete"`) })
	}
	for _, relay := range relays {
		served(relay)
		assert.Zero(t, relay.Stop(syscall.SIGTERM))
		relay.start(t)
		served(relay)
	}
	t.Log(asked.Load(), "streams")
}
