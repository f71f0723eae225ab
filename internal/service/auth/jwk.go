package auth

import (
	"crypto"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/MicahParks/jwkset"
)

// keyFields is all that verifying needs of a JSON Web Key. Certificates and thumbprints are not read,
// because some providers get them wrong, and a key is trusted for the address that it came from.
type keyFields struct {
	ID        string `json:"kid"`
	Algorithm string `json:"alg"`
	Use       string `json:"use"`
	Type      string `json:"kty"`
	Curve     string `json:"crv"`
	X         string `json:"x"`
	Y         string `json:"y"`
	N         string `json:"n"`
	E         string `json:"e"`
}

// signingKey is a key that tokens may be signed with.
type signingKey struct {
	keyFields
	public crypto.PublicKey
}

// parseKeySet reads each key by itself, so that one bad key leaves the others usable. It returns the signing keys
// that can be used, and what is wrong with each of the rest.
func parseKeySet(body []byte) (keys []signingKey, unusable []string, err error) {
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if json.Unmarshal(body, &set) != nil || set.Keys == nil {
		return nil, nil, errors.New(`the answer is no key set: expected a JSON object with the list "keys"`)
	}
	for i, raw := range set.Keys {
		key, err := parseKey(raw)
		switch {
		case key.Use != "" && key.Use != "sig":
			// A set may also hold keys for encryption, and nothing is wrong with that.
		case err != nil:
			unusable = append(unusable, fmt.Sprintf("key %d, with the ID %.100q: %.200s", i+1, key.ID, err))
		default:
			keys = append(keys, key)
		}
	}
	return keys, unusable, nil
}

// parseKey returns the fields that it could read, even with an error.
func parseKey(raw json.RawMessage) (signingKey, error) {
	var key signingKey
	if err := json.Unmarshal(raw, &key.keyFields); err != nil {
		return key, err
	}
	material := jwkset.JWKMarshal{
		KTY: jwkset.KTY(key.Type), CRV: jwkset.CRV(key.Curve), X: key.X, Y: key.Y, N: key.N, E: key.E,
	}
	parsed, err := jwkset.NewJWKFromMarshal(material, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{})
	if err != nil {
		return key, err
	}
	key.public = parsed.Key()
	return key, nil
}
