package config

import "path/filepath"

// DataDirName is the name of the default data folder.
const DataDirName = ".runnel"

// DataDir returns the data folder that goes with a configuration file, or with [DefaultPath] for "".
func DataDir(path string) string { return filepath.Join(filepath.Dir(path), DataDirName) }

// HistoryFile returns where the history of a private store is.
func HistoryFile(dataDir string) string { return filepath.Join(dataDir, "history.db") }
