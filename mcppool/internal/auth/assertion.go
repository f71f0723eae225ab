package auth

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// assertion signs the JWT with which the client proves itself (RFC 7523).
func (c Client) assertion(audience string) (string, error) {
	key, usual, err := parseKey([]byte(c.PrivateKey))
	if err != nil {
		return "", err
	}
	method := jwt.GetSigningMethod(cmp.Or(c.Algorithm, usual))
	if method == nil {
		return "", fmt.Errorf("the OAuth signing algorithm %q is unknown", c.Algorithm)
	}
	now := time.Now()
	token := jwt.NewWithClaims(method, jwt.MapClaims{
		"iss": c.ClientID, "sub": c.ClientID, "aud": audience, "jti": rand.Text(),
		"iat": now.Unix(), "exp": now.Add(5 * time.Minute).Unix(),
	})
	if c.KeyID != "" {
		token.Header["kid"] = c.KeyID
	}
	signed, err := token.SignedString(key)
	if err != nil {
		return "", fmt.Errorf("the OAuth private key cannot sign with %s: %w", method.Alg(), err)
	}
	return signed, nil
}

// parseKey also returns the signing algorithm that is usual for the key.
func parseKey(pem []byte) (key any, algorithm string, err error) {
	if key, err := jwt.ParseRSAPrivateKeyFromPEM(pem); err == nil {
		return key, "RS256", nil
	}
	if key, err := jwt.ParseECPrivateKeyFromPEM(pem); err == nil {
		return key, map[int]string{256: "ES256", 384: "ES384", 521: "ES512"}[key.Params().BitSize], nil
	}
	if key, err := jwt.ParseEdPrivateKeyFromPEM(pem); err == nil {
		return key, "EdDSA", nil
	}
	return nil, "", errors.New("the OAuth private key is not an RSA, ECDSA or Ed25519 key in PEM form")
}
