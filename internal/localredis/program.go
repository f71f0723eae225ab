package localredis

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"

	"github.com/runnel-dev/runnel/internal/proc"
)

const minMajorVersion = 7

const installAdvice = `Install it with "sudo apt-get install redis-server", "sudo dnf install valkey" or "brew install redis".
Or name a server with --redis URL, or use --redis memory, which forgets every run on exit`

var versionField = regexp.MustCompile(`\bv=((\d+)\.\S+)`)

// findProgram returns the path of the first server on PATH that is new enough.
func findProgram(ctx context.Context) (string, error) {
	var problems []string
	for _, name := range []string{"redis-server", "valkey-server"} {
		path, err := exec.LookPath(name)
		if err != nil {
			problems = append(problems, name+" is not on PATH")
			continue
		}
		if err = checkVersion(ctx, path); err == nil {
			return path, nil
		}
		problems = append(problems, err.Error())
	}
	if err := ctx.Err(); err != nil {
		return "", err
	}
	return "", fmt.Errorf("storing runs needs Redis %d.0 or newer, or Valkey: %s.\n%s",
		minMajorVersion, strings.Join(problems, "; "), installAdvice)
}

func checkVersion(ctx context.Context, path string) error {
	cmd := exec.CommandContext(ctx, path, "--version")
	cmd.Env = proc.Environ(nil)
	out, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("%s --version: %w", path, err)
	}
	version := versionField.FindStringSubmatch(string(out))
	if version == nil {
		return fmt.Errorf("%s --version printed %.100q", path, out)
	}
	if major, _ := strconv.Atoi(version[2]); major < minMajorVersion {
		return fmt.Errorf("%s is version %s", path, version[1])
	}
	return nil
}
