// Package authtest makes certificates and tokens for tests.
package authtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const lifetime = 24 * time.Hour

// Cert is a certificate with its key, in memory and in PEM files.
type Cert struct {
	tls.Certificate
	File, KeyFile string
}

// Authority returns a new certificate authority.
func Authority(t testing.TB) *Cert {
	t.Helper()
	return sign(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"}, NotAfter: time.Now().Add(lifetime),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
}

// Issue signs a certificate that suits a client, or a server on 127.0.0.1.
func (c *Cert) Issue(t testing.TB, commonName string, uris ...*url.URL) *Cert {
	t.Helper()
	return c.IssueUntil(t, time.Now().Add(lifetime), commonName, uris...)
}

// IssueUntil is Issue with a time of expiry.
func (c *Cert) IssueUntil(t testing.TB, expiry time.Time, commonName string, uris ...*url.URL) *Cert {
	t.Helper()
	return sign(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: commonName}, NotAfter: expiry, URIs: uris,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, c)
}

// Client returns TLS settings that trust this authority. Unless own is nil, they present it as the
// client's certificate, even to a server that lists only other authorities.
func (c *Cert) Client(own *Cert) *tls.Config {
	settings := &tls.Config{RootCAs: x509.NewCertPool()}
	settings.RootCAs.AddCert(c.Leaf)
	if own != nil {
		settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &own.Certificate, nil
		}
	}
	return settings
}

// sign makes a certificate with a new key. If by is nil, the certificate signs itself.
func sign(t testing.TB, template *x509.Certificate, by *Cert) *Cert {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template.NotBefore = time.Now().Add(-time.Hour)
	parent := template
	var signer any = key
	if by != nil {
		parent = by.Leaf
		signer = by.PrivateKey
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)

	dir := t.TempDir()
	cert := &Cert{File: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	writePEM(t, cert.File, "CERTIFICATE", der)
	writePEM(t, cert.KeyFile, "PRIVATE KEY", keyDER)
	cert.Certificate, err = tls.LoadX509KeyPair(cert.File, cert.KeyFile)
	require.NoError(t, err)
	return cert
}

func writePEM(t testing.TB, file, blockType string, der []byte) {
	require.NoError(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der}), 0o600))
}
