package cloudtest

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

var authorization = regexp.MustCompile(
	`^AWS4-HMAC-SHA256 Credential=(\w+)/(\d{8}/` + Region + `/bedrock/aws4_request), ` +
		`SignedHeaders=(\S*host;\S*x-amz-date\S*), Signature=([0-9a-f]{64})$`)

func accessKey(r *http.Request) string {
	if m := authorization.FindStringSubmatch(r.Header.Get("Authorization")); m != nil {
		return m[1]
	}
	return ""
}

// signedWith works out a request's Signature Version 4 from what arrived, with no code of AWS's.
func signedWith(r *http.Request, secretKey string) bool {
	m := authorization.FindStringSubmatch(r.Header.Get("Authorization"))
	scope, signedHeaders, signature := m[2], m[3], m[4]
	body, _ := io.ReadAll(r.Body) // a cut body will not match
	r.Body = io.NopCloser(bytes.NewReader(body))

	path, _, _ := strings.Cut(r.RequestURI, "?")
	pathEscapedAgain := strings.ReplaceAll(url.QueryEscape(path), "%2F", "/")
	lines := []string{r.Method, pathEscapedAgain, r.URL.Query().Encode()}
	for name := range strings.SplitSeq(signedHeaders, ";") {
		values := r.Header.Values(name)
		if name == "host" {
			values = []string{r.Host}
		}
		if values == nil {
			return false
		}
		lines = append(lines, name+":"+strings.Join(values, ","))
	}
	canonical := fmt.Sprintf("%s\n\n%s\n%x", strings.Join(lines, "\n"), signedHeaders, sha256.Sum256(body))
	signed := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x",
		r.Header.Get("X-Amz-Date"), scope, sha256.Sum256([]byte(canonical)))

	key := []byte("AWS4" + secretKey)
	for _, part := range append(strings.Split(scope, "/"), signed) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	return fmt.Sprintf("%x", key) == signature
}
