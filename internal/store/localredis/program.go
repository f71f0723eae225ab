package localredis

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/proc"
)

const (
	minMajorVersion = 7

	productRedis  = "Redis"
	productValkey = "Valkey"
)

const installAdvice = `Install it with "sudo apt-get install redis-server", "sudo dnf install valkey" ` +
	`or "brew install redis".` + "\n" +
	"Or name a server with --redis URL, or use --redis memory, which forgets every run on exit"

var versionField = regexp.MustCompile(`\bv=((\d+)\.\S+)`)

// release is a version of Redis or of Valkey.
type release struct{ product, version string }

func (r release) String() string { return strings.TrimSpace(r.product + " " + r.version) }

// distance ranks another release by how like r it is: r itself comes first, and then others of the same product.
func (r release) distance(other release) int {
	switch {
	case r == other:
		return 0
	case r.product == other.product:
		return 1
	default:
		return 2
	}
}

// program is an installed server.
type program struct {
	path    string
	release release
}

// chooseProgram returns the server that is to open the data in dir: the one most like its writer,
// among those that can read it. For new data it is the first on PATH.
func chooseProgram(ctx context.Context, dir string, log *slog.Logger) (program, error) {
	data, err := readSnapshot(dir)
	if err != nil {
		return program{}, fmt.Errorf("read the data in %s: %w", dir, err)
	}
	programs, problems := findPrograms(ctx)
	if err := ctx.Err(); err != nil {
		return program{}, err
	}
	if data == nil && len(programs) == 0 {
		return program{}, fmt.Errorf("storing runs needs Redis %d.0 or newer, or Valkey: %s.\n%s",
			minMajorVersion, strings.Join(problems, "; "), installAdvice)
	}
	if data == nil {
		return programs[0], nil
	}

	slices.SortStableFunc(programs, func(a, b program) int {
		return data.writer.distance(a.release) - data.writer.distance(b.release)
	})
	for _, p := range programs {
		readable, err := p.canRead(ctx, data.format)
		if err != nil {
			return program{}, err
		}
		if !readable {
			problems = append(problems, fmt.Sprintf("%s is %s, which cannot read that format", p.path, p.release))
			continue
		}
		if p.release.product != data.writer.product {
			log.Warn("another program opens the data; the one that wrote it may be unable to read it afterwards",
				"written_by", data.writer.String(), "opened_by", p.release.String())
		}
		return p, nil
	}
	return program{}, fmt.Errorf("the data in %s was written by %s in the format %s: %s.\n"+
		"The folder is unchanged. Put %[2]s or a newer %[5]s on PATH, or start empty with another --data-dir",
		dir, data.writer, data.format, strings.Join(problems, "; "), data.writer.product)
}

// findPrograms returns every server on PATH that is new enough, and why there are no others.
func findPrograms(ctx context.Context) (programs []program, problems []string) {
	for _, name := range []string{"redis-server", "valkey-server"} {
		paths := lookPathAll(name)
		if len(paths) == 0 {
			problems = append(problems, name+" is not on PATH")
		}
		for _, path := range paths {
			found, err := identify(ctx, path)
			if err != nil {
				problems = append(problems, err.Error())
				continue
			}
			programs = append(programs, program{path: path, release: found})
		}
	}
	return programs, problems
}

// lookPathAll returns each program of that name on PATH, once however many links lead to it.
func lookPathAll(name string) (paths []string) {
	seen := map[string]bool{}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if !filepath.IsAbs(dir) {
			continue // as in os/exec, the working directory does not choose what runs
		}
		path, err := exec.LookPath(filepath.Join(dir, name))
		if err != nil {
			continue
		}
		target, err := filepath.EvalSymlinks(path)
		if err == nil && !seen[target] {
			seen[target] = true
			paths = append(paths, path)
		}
	}
	return paths
}

// identify runs a program to learn its release. Its name does not tell, as Valkey also installs a redis-server.
func identify(ctx context.Context, path string) (release, error) {
	cmd := exec.CommandContext(ctx, path, "--version")
	cmd.Env = proc.Environ(nil)
	out, err := cmd.Output()
	if err != nil {
		return release{}, fmt.Errorf("%s --version: %w", path, err)
	}
	version := versionField.FindStringSubmatch(string(out))
	if version == nil {
		return release{}, fmt.Errorf("%s --version printed %.100q", path, out)
	}
	if major, _ := strconv.Atoi(version[2]); major < minMajorVersion {
		return release{}, fmt.Errorf("%s is version %s", path, version[1])
	}
	if strings.HasPrefix(string(out), productRedis) {
		return release{product: productRedis, version: version[1]}, nil
	}
	return release{product: productValkey, version: version[1]}, nil
}
