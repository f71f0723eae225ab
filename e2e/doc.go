// Package e2e tests the runnel command as its users meet it: the built binary, real processes and
// real Redis. Only the model is scripted.
package e2e
