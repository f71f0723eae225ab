// Command runnel runs LLM agents: as a service, as a client of one, or once from the shell.
package main

import (
	"os"

	"github.com/runnel-dev/runnel/internal/cli"
)

// version is set by the linker.
var version string

func main() {
	os.Exit(cli.Main(version))
}
