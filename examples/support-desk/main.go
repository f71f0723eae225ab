// Command support-desk is an example MCP server with three tools: get_ticket, get_order
// and save_note. The runnel.yaml beside it gives them to an agent.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/runnel-dev/runnel/internal/cli/demo/supportdesk"
)

func main() {
	port := flag.Int("port", 8001, "loopback port for streamable HTTP; 0 picks a free one")
	stdio := flag.Bool("stdio", false, "serve on standard input and output instead")
	flag.Parse()
	log.SetFlags(0)

	var err error
	desk := supportdesk.New()
	if *stdio {
		err = desk.ServeStdio(context.Background(), os.Stdin, os.Stdout)
	} else {
		err = serveHTTP(desk, *port)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// serveHTTP stays on loopback because the desk authenticates nobody.
func serveHTTP(desk http.Handler, port int) error {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	fmt.Printf("http://%s/mcp\n", listener.Addr())
	mux := http.NewServeMux()
	mux.Handle("/mcp", desk)
	return (&http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}).Serve(listener)
}
