// Package history keeps finished work in SQL: ended runs, idle sessions and ended batches.
package history
