// Package trust holds what clients and listeners need to decide whether a connection is safe.
package trust

import (
	"crypto/x509"
	"fmt"
	"net"
	"os"
)

// Loopback reports whether a host, without its port, is this machine, so that a credential may
// travel to it unencrypted. It resolves no name, since the answer could change before it is used.
func Loopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// Authorities reads a PEM file that must hold at least one certificate.
func Authorities(file string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", file)
	}
	return pool, nil
}
