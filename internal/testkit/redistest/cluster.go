package redistest

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
)

// ClusterSet is a Redis Cluster without replicas.
type ClusterSet struct {
	// Nodes are the masters, in the order of their slots.
	Nodes []*Server
}

// Cluster starts three masters and waits until each serves its third of the slots.
func Cluster(t testing.TB) *ClusterSet {
	t.Helper()
	const masters, slots = 3, 16384
	c := &ClusterSet{}
	var firstBus string
	for i := range masters {
		bus := strconv.Itoa(testkit.FreePort(t))
		node := Start(t, "--cluster-enabled", "yes", "--cluster-port", bus)
		c.Nodes = append(c.Nodes, node)
		client := node.Client()
		require.NoError(t, client.Do(t.Context(), "cluster", "set-config-epoch", i+1).Err())
		require.NoError(t,
			client.Do(t.Context(), "cluster", "addslotsrange", i*slots/masters, (i+1)*slots/masters-1).Err())
		if i == 0 {
			firstBus = bus
			continue
		}
		require.NoError(t, client.Do(t.Context(), "cluster", "meet", "127.0.0.1", c.Nodes[0].port, firstBus).Err())
	}
	for _, node := range c.Nodes {
		client := node.Client()
		await(t, "the cluster to form", func() error {
			return lacks(client.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
		})
	}
	return c
}

// URL returns redis+cluster://h1:p1,h2:p2,h3:p3.
func (c *ClusterSet) URL() string { return "redis+cluster://" + strings.Join(c.Addrs(), ",") }

// Addrs returns each node's host:port.
func (c *ClusterSet) Addrs() []string { return addrs(c.Nodes) }

func addrs(servers []*Server) []string {
	out := make([]string, len(servers))
	for i, s := range servers {
		out[i] = s.Addr
	}
	return out
}

// lacks returns an error unless a server's report contains want.
func lacks(report, want string) error {
	if !strings.Contains(report, want) {
		return fmt.Errorf("no %q in %q", want, report)
	}
	return nil
}
