package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/base/trust"
)

// loginPatience is how long a person has at the browser.
const loginPatience = 10 * time.Minute

// redirectInbox receives the address that a browser is sent to after a sign-in: from the browser
// itself, or pasted by a person whose browser cannot reach this machine.
type redirectInbox struct {
	listener net.Listener
	server   *http.Server
	state    string // tells this sign-in's redirect from any other request
	received chan string
}

// newRedirectInbox binds a port on loopback, or any free one for 0.
func newRedirectInbox(port uint16) (*redirectInbox, error) {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return nil, err
	}
	in := &redirectInbox{listener: listener, received: make(chan string, 1)}
	in.server = &http.Server{Handler: in, ReadHeaderTimeout: 10 * time.Second}
	return in, nil
}

func (in *redirectInbox) port() int { return in.listener.Addr().(*net.TCPAddr).Port }

// expect starts to take the answer to an authorization request.
func (in *redirectInbox) expect(authorizationURL string, pasted io.Reader) error {
	request, err := url.Parse(authorizationURL)
	// It is about to be opened, and a server named by --server chose it.
	if err != nil || request.Scheme != "https" && request.Scheme != "http" {
		return errors.New("the address to sign in at is not a web address")
	}
	in.state = request.Query().Get("state")
	if err := in.listenFor(request.Query().Get("redirect_uri")); err != nil {
		notice("The browser cannot come back here by itself: %v", err)
	}
	go in.read(pasted)
	return nil
}

// listenFor moves to the port of a redirect URL that the configuration has fixed.
func (in *redirectInbox) listenFor(redirectURL string) error {
	target, err := url.Parse(redirectURL)
	if err != nil || target.Scheme != "http" || !trust.Loopback(target.Hostname()) {
		return errors.New("oauth.redirect_url is not on this machine")
	}
	host := strings.Replace(strings.ToLower(target.Hostname()), "localhost", "127.0.0.1", 1)
	if address := net.JoinHostPort(host, cmp.Or(target.Port(), "80")); address != in.listener.Addr().String() {
		fixed, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		_ = in.listener.Close() // nothing has used it
		in.listener = fixed
	}
	go in.server.Serve(in.listener) //nolint:errcheck // a person can still paste the address
	return nil
}

// offer reports whether an address answers this sign-in.
func (in *redirectInbox) offer(address string) bool {
	u, err := url.Parse(address)
	if err != nil || u.Query().Get("state") != in.state {
		return false
	}
	select {
	case in.received <- address:
	default: // the first answer counts
	}
	return true
}

func (in *redirectInbox) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	if !in.offer(r.URL.String()) {
		http.Error(w, "This is not the sign-in that Runnel is waiting for.", http.StatusBadRequest)
		return
	}
	fmt.Fprintln(w, "Runnel has the answer. You can close this page, and see the outcome in the terminal.")
}

func (in *redirectInbox) read(pasted io.Reader) {
	for lines := bufio.NewScanner(pasted); lines.Scan(); {
		address := strings.Trim(lines.Text(), " \t\r'\"")
		if in.offer(address) {
			return
		}
		if address != "" {
			notice("That is not the address that this sign-in ends at. Paste all of it, with its code and state.")
		}
	}
}

func (in *redirectInbox) await(ctx context.Context) (string, error) {
	select {
	case address := <-in.received:
		return address, nil
	case <-time.After(loginPatience):
		return "", fmt.Errorf("nobody signed in within %v", loginPatience)
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// close lets the browser have its page first.
func (in *redirectInbox) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = in.server.Shutdown(ctx) // the process is about to end
	_ = in.listener.Close()
}

// openInBrowser is a courtesy: the address has been printed.
func openInBrowser(address string) {
	program := "xdg-open"
	if runtime.GOOS == "darwin" {
		program = "open"
	}
	go exec.Command(program, address).Run() //nolint:errcheck // see above
}
