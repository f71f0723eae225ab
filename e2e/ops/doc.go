// Package ops tests what makes Runnel safe to expose and fit to operate: who may do what, the
// stated limits, secrets, telemetry, and the files and procedures for deploying it.
package ops
