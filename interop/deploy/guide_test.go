package deploy

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/interop/internal/guide"
)

// A productionGuide is docs/guides/production.md.
type productionGuide struct{ *guide.Page }

// The guide's ports.
const (
	serverPort   = "8000"
	redisPort    = "6379"
	balancerPort = "8080"
)

var relayPorts = []struct{ listen, admin string }{{"8485", "9485"}, {"8486", "9486"}}

func portOf(addr string) string { return addr[strings.LastIndex(addr, ":")+1:] }

func readGuide(t *testing.T, addrs map[string]string) productionGuide {
	return productionGuide{guide.Read(t, "production.md", addrs)}
}

// followGuide starts Redis and the relays by the guide's commands.
func followGuide(t *testing.T, upstream string) (productionGuide, []*instance) {
	flags := strings.Fields(readGuide(t, nil).Block(t, "redis-server"))[1:]
	g := readGuide(t, map[string]string{serverPort: upstream, redisPort: dbtest.StartRedis(t, flags...).Addr})
	lines := strings.Split(strings.TrimSpace(g.Block(t, "export ")), "\n")
	require.Len(t, lines, 1+len(relayPorts))
	var relays []*instance
	for n, ports := range relayPorts {
		relay := &instance{
			addr:  g.Addr(ports.listen),
			admin: g.Addr(ports.admin),
			env:   []string{strings.TrimPrefix(lines[0], "export ")},
			args:  strings.Fields(strings.TrimSuffix(lines[1+n], "&"))[1:],
		}
		relay.start(t)
		relays = append(relays, relay)
	}
	return g, relays
}

func (g productionGuide) startHAProxy(t *testing.T, moreServers string) string {
	program.HAProxy(t, g.Addr(balancerPort), g.Block(t, "option httpchk")+moreServers)
	return g.Addr(balancerPort)
}

func (g productionGuide) startNginx(t *testing.T) string {
	program.Nginx(t, g.Addr(balancerPort), g.Block(t, "proxy_pass"))
	return g.Addr(balancerPort)
}

var balancers = map[string]func(productionGuide, *testing.T) string{
	"haproxy": func(g productionGuide, t *testing.T) string { return g.startHAProxy(t, "") },
	"nginx":   productionGuide.startNginx,
}

func TestTheGuideWorks(t *testing.T) {
	program.Find(t, "curl", "apt-get install curl")
	for name, balance := range balancers {
		t.Run(name, func(t *testing.T) {
			model := startModel(t, &model{words: 40, pace: 50 * time.Millisecond})
			g, _ := followGuide(t, model.url)
			balance(g, t)

			try := exec.Command("sh", "-c", g.Block(t, "curl "))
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

func TestTheGuidesBalancersSayWhoAsked(t *testing.T) {
	for name, balance := range balancers {
		t.Run(name, func(t *testing.T) {
			g, _ := followGuide(t, startHandler(t, func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, r.Header["X-Forwarded-For"], r.Header["X-Forwarded-Host"], r.Header["X-Forwarded-Proto"], r.Header["Forwarded"])
			}))
			addr := balance(g, t)
			req, _ := http.NewRequestWithContext(t.Context(), "GET", "http://"+addr, nil)
			req.Header = http.Header{"X-Forwarded-For": {"192.0.2.7"}, "X-Forwarded-Host": {"evil.example"}, "X-Forwarded-Proto": {"https"}, "Forwarded": {"for=192.0.2.7"}}
			resp, err := http.DefaultClient.Do(req)
			require.NoError(t, err)
			defer resp.Body.Close()
			told, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			assert.Equal(t, "[127.0.0.1, 127.0.0.1] ["+addr+"] [http] []", string(told))
		})
	}
}

// The container's variables must be the command's. Here they name loopback.
func TestTheGuidesContainerIsSetByItsVariables(t *testing.T) {
	g := readGuide(t, nil)
	variables := regexp.MustCompile(`STITCH_\w+=\S+`).FindAllString(strings.ReplaceAll(g.Block(t, "FROM "), "0.0.0.0", "127.0.0.1"), -1)
	relay := &instance{addr: g.Addr("8485"), admin: g.Addr("9485"), args: []string{"relay"}, env: append(variables, "STITCH_TO="+g.Addr(serverPort))}
	relay.start(t)
	assert.Contains(t, relay.Log(), `"msg":"listening on`)
	assert.NotContains(t, relay.Log(), "warning")
}

func TestTheGuideAlertsOnMetricsThatExist(t *testing.T) {
	g := readGuide(t, nil)
	flags := strings.Fields(strings.ReplaceAll(g.Block(t, "--on-end "), "'", ""))
	metrics := startStitch(t, "relay", g.Addr(serverPort), flags...).metrics(t)
	series := regexp.MustCompile(`(stitch_\w+_(?:total|up))(\{\w+="\w+"\})?`).FindAllString(g.Text, -1)
	require.NotEmpty(t, series)
	for _, choice := range regexp.MustCompile(`(stitch_\w+\{\w+=)~"(.*?)"`).FindAllStringSubmatch(g.Text, -1) {
		for value := range strings.SplitSeq(choice[2], "|") {
			series = append(series, choice[1]+`"`+value+`"}`)
		}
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
