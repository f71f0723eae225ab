//go:build linux

package wide

import (
	"flag"
	"log"
	"os"
	"testing"

	"github.com/mark3labs/mcp-go/server"
)

var serveDesk = flag.Bool("desk", false, "be the stdio MCP server that some cases have Runnel start")

func TestMain(m *testing.M) {
	// A case sets its own amount of work, so it must not be repeated with a growing b.N.
	if err := flag.Set("test.benchtime", "1x"); err != nil {
		log.Fatal(err)
	}
	flag.Parse()
	if !*serveDesk {
		os.Exit(m.Run())
	}
	if err := server.ServeStdio(newDesk()); err != nil {
		log.Fatal(err)
	}
}

// size is full, or tiny under -short.
func size(full, tiny int) int {
	if testing.Short() {
		return tiny
	}
	return full
}
