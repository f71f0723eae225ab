package auth

// Options list the credentials that are accepted.
type Options struct {
	APIKeys     []APIKey
	JWT         *JWT // nil accepts no tokens
	ClientCerts []ClientCert
	// ClientCA is the PEM file of the authority that signs clients' certificates. ClientCerts need it.
	ClientCA string
}

// APIKey is a key, known only by its hash, and the principal that it stands for.
type APIKey struct {
	Name   string
	Hash   string // as [Hash] returns it
	Tenant string
	Scopes []string
	User   string
}

// ClientCert gives rights to the certificates that carry a name.
type ClientCert struct {
	Subject string // a certificate's URI, DNS name or common name
	Tenant  string
	Scopes  []string
}

// JWT says which tokens are accepted and how they are read. A claim is given by its name, or by a path
// with dots.
type JWT struct {
	JWKSURL   string
	Issuer    string
	Audience  string
	ClientIDs []string // if set, a token's client_id must be one of these, and it may then lack an audience

	TenantClaim   string
	RequireTenant bool   // refuse a token that names no tenant, where it would otherwise get the default one
	UserClaim     string // if empty, tokens are not bound to an end user

	ScopeClaims   []string
	ScopePrefixes []string // what Runnel's scopes begin with in a token; at least one
	BareScopes    bool     // also accept the scopes without any prefix
}
