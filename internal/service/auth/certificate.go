package auth

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"
)

// StaleCertificateError says that a connection's client certificate was good at the handshake and is no
// longer. A front door should close the connection, so that the client can present a renewed one.
type StaleCertificateError string

func (e StaleCertificateError) Error() string { return string(e) }

// judgeCertificate finds the principal of a connection's client certificate.
func (r *rules) judgeCertificate(chains [][]*x509.Certificate) (verdict, error) {
	if len(chains) == 0 {
		return verdict{}, errNoCredential
	}
	if len(r.subjects) == 0 {
		return verdict{}, fmt.Errorf("auth.client_certs lists no certificate, and %w", errNoCredential)
	}
	until, err := r.trustedUntil(chains)
	if err != nil {
		return verdict{}, err
	}
	names := namesIn(chains[0][0])
	for _, name := range names {
		if principal := r.subjects[name]; principal != nil && name != "" {
			return verdict{principal: principal, until: until}, nil
		}
	}
	return verdict{}, fmt.Errorf("auth.client_certs lists none of the certificate's names: %q", names)
}

// namesIn returns a certificate's names in the order in which they are tried.
func namesIn(cert *x509.Certificate) []string {
	var names []string
	for _, uri := range cert.URIs {
		names = append(names, uri.String())
	}
	names = append(names, cert.DNSNames...)
	return append(names, cert.Subject.CommonName)
}

// trustedUntil finds a chain that is still good, and returns when it expires. The handshake verified
// the chains, but a connection can outlast both a certificate and the trust in its authority.
func (r *rules) trustedUntil(chains [][]*x509.Certificate) (time.Time, error) {
	options := x509.VerifyOptions{Roots: r.authorities, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	byExpiry := func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }
	var problem error
	for _, chain := range chains {
		until := slices.MinFunc(chain, byExpiry).NotAfter
		if time.Now().After(until) {
			problem = StaleCertificateError("the client certificate expired at " + until.UTC().Format(time.RFC3339))
			continue
		}
		// This is cheap: for an authority that is in the pool, Verify checks no signature.
		authority := chain[len(chain)-1]
		if _, err := authority.Verify(options); err != nil {
			problem = StaleCertificateError("tls.client_ca no longer holds the client certificate's authority")
			continue
		}
		return until, nil
	}
	return time.Time{}, problem
}
