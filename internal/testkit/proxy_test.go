package testkit_test

import (
	"bufio"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
)

// echoProxy fronts a server that sends each line back.
func echoProxy(t *testing.T) *testkit.FaultProxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					_, _ = io.WriteString(conn, lines.Text()+"\n")
				}
			}()
		}
	}()
	return testkit.Proxy(t, listener.Addr().String())
}

// dial returns a function that makes one round trip on a new connection.
func dial(t *testing.T, p *testkit.FaultProxy) func(string) error {
	conn, err := net.Dial("tcp", p.Addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	replies := bufio.NewReader(conn)
	return func(line string) error {
		if _, err := io.WriteString(conn, line+"\n"); err != nil {
			return err
		}
		reply, err := replies.ReadString('\n')
		if err == nil {
			require.Equal(t, line+"\n", reply)
		}
		return err
	}
}

func TestProxyCutsAndRefuses(t *testing.T) {
	t.Parallel()
	p := echoProxy(t)
	echo := dial(t, p)
	require.NoError(t, echo("a"))

	p.Refuse(true)
	require.Error(t, dial(t, p)("b"))
	require.NoError(t, echo("c"))

	p.Refuse(false)
	p.Cut()
	require.Error(t, echo("d"))
	require.NoError(t, dial(t, p)("e"))
}

func TestProxyDropsOneReply(t *testing.T) {
	t.Parallel()
	p := echoProxy(t)
	echo := dial(t, p)
	dropped := p.DropReplyTo("commit")
	require.NoError(t, echo("read"))
	require.Error(t, echo("please commit this"))
	<-dropped

	echo = dial(t, p)
	require.NoError(t, echo("commit again"))
	dropped = p.DropReply()
	require.Error(t, echo("anything"))
	<-dropped
}

func TestProxyDelays(t *testing.T) {
	t.Parallel()
	p := echoProxy(t)
	p.Delay(40 * time.Millisecond)
	start := time.Now()
	require.NoError(t, dial(t, p)("a"))
	require.GreaterOrEqual(t, time.Since(start), 40*time.Millisecond) // load can only lengthen it
}
