client:
  # Without any metadata, clients of revision 2025-03-26 guessed where to sign in.
  # The pool signs in only where metadata says to.
  - auth/2025-03-26-oauth-endpoint-fallback
  # Proof-of-possession tokens are not implemented.
  - auth/dpop
  - auth/dpop-nonce
  # Exchanging an identity provider's token for the server's is not implemented.
  # A user token endpoint can do it.
  - auth/enterprise-managed-authorization
  - auth/wif-jwt-bearer
