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

// loginPatience is how long a person has to sign in at the browser.
const loginPatience = 10 * time.Minute

// redirectInbox receives the address that a browser is sent to after a sign-in: from the browser
// itself, or pasted by a person whose browser cannot reach this machine.
type redirectInbox struct {
	listener net.Listener
	server   *http.Server
	state    string // OAuth's state parameter, which tells this sign-in's redirect from any other request
	received chan string
	notice   func(format string, args ...any)
}

// newRedirectInbox binds a port on loopback, or any free one for 0.
func newRedirectInbox(port uint16, notice func(string, ...any)) (*redirectInbox, error) {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return nil, err
	}
	in := &redirectInbox{listener: listener, received: make(chan string, 1), notice: notice}
	in.server = &http.Server{Handler: in, ReadHeaderTimeout: 10 * time.Second}
	return in, nil
}

func (in *redirectInbox) port() int { return in.listener.Addr().(*net.TCPAddr).Port }

// expect starts to listen for the redirect that answers an authorization request, and to read pasted addresses.
func (in *redirectInbox) expect(authorizationURL string, pasted io.Reader) error {
	request, err := url.Parse(authorizationURL)
	// The address may come from a remote server, and a browser is about to open it, so only web addresses pass.
	if err != nil || request.Scheme != "https" && request.Scheme != "http" {
		return errors.New("the address to sign in at is not a web address")
	}
	in.state = request.Query().Get("state")
	if err := in.listenFor(request.Query().Get("redirect_uri")); err != nil {
		in.notice("The browser cannot come back here by itself: %v", err)
	}
	go in.readPasted(pasted)
	return nil
}

// listenFor starts to serve at the redirect URL. That is the port which is bound already, unless the
// configuration's oauth.redirect_url names another.
func (in *redirectInbox) listenFor(redirectURL string) error {
	target, err := url.Parse(redirectURL)
	if err != nil || target.Scheme != "http" || !trust.Loopback(target.Hostname()) {
		return errors.New("oauth.redirect_url is not on this machine")
	}
	host := strings.Replace(strings.ToLower(target.Hostname()), "localhost", "127.0.0.1", 1)
	address := net.JoinHostPort(host, cmp.Or(target.Port(), "80"))
	if address != in.listener.Addr().String() {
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

// accept passes an address on to await if it answers this sign-in, and reports whether it does.
func (in *redirectInbox) accept(address string) bool {
	u, err := url.Parse(address)
	if err != nil || u.Query().Get("state") != in.state {
		return false
	}
	select {
	case in.received <- address:
	default: // an earlier answer is waiting, and that one counts
	}
	return true
}

func (in *redirectInbox) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	if !in.accept(r.URL.String()) {
		http.Error(w, "This is not the sign-in that Runnel is waiting for.", http.StatusBadRequest)
		return
	}
	fmt.Fprintln(w, "Runnel has the answer. You can close this page, and see the outcome in the terminal.")
}

func (in *redirectInbox) readPasted(pasted io.Reader) {
	lines := bufio.NewScanner(pasted)
	for lines.Scan() {
		address := strings.Trim(lines.Text(), " \t\r'\"")
		if in.accept(address) {
			return
		}
		if address != "" {
			in.notice("That is not the address that this sign-in ends at. Paste all of it, with its code and state.")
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

// close stops listening. It first gives the browser a moment to receive its page.
func (in *redirectInbox) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = in.server.Shutdown(ctx) // the process is about to end
	_ = in.listener.Close()
}

// openInBrowser tries to open an address that has been printed, so the user can do without it.
func openInBrowser(address string) {
	program := "xdg-open"
	if runtime.GOOS == "darwin" {
		program = "open"
	}
	go exec.Command(program, address).Run() //nolint:errcheck // the user can open the address by hand
}
