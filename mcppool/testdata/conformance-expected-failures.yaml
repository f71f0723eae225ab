client:
  # These need the authorization code grant, in which a person signs in through a
  # browser. A pool runs unattended: it uses client credentials, or takes a user's
  # token from the application that signed them in.
  - auth/metadata-default
  - auth/metadata-var1
  - auth/metadata-var2
  - auth/metadata-var3
  - auth/metadata-issuer-mismatch
  - auth/basic-cimd
  - auth/scope-from-www-authenticate
  - auth/scope-from-scopes-supported
  - auth/scope-omitted-when-undefined
  - auth/scope-step-up
  - auth/scope-retry-limit
  - auth/token-endpoint-auth-basic
  - auth/token-endpoint-auth-post
  - auth/token-endpoint-auth-none
  - auth/2025-03-26-oauth-metadata-backcompat
  - auth/2025-03-26-oauth-endpoint-fallback
  - auth/resource-mismatch
  - auth/offline-access-scope
  - auth/offline-access-not-supported
  - auth/authorization-server-migration
  - auth/iss-supported
  - auth/iss-not-advertised
  - auth/iss-supported-missing
  - auth/iss-wrong-issuer
  - auth/iss-unexpected
  - auth/iss-normalized
  # Proof-of-possession tokens are not implemented.
  - auth/dpop
  - auth/dpop-nonce
  # Exchanging an identity provider's token for the server's is not implemented.
  # A user token endpoint can do it.
  - auth/enterprise-managed-authorization
  - auth/wif-jwt-bearer
