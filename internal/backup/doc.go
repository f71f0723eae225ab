// Package backup copies a private store's data folder into one file, and puts such a file back.
//
// The file is a zip archive: see archive.go. A restore builds the new data beside the old, and commits with one
// rename. Whoever next takes the folder with [Hold] discards what was not committed and finishes what was, so a
// restore may be killed at any point.
package backup
