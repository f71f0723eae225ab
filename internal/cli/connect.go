package cli

import (
	"cmp"
	"errors"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/cli/client"
	"github.com/runnel-dev/runnel/internal/config"
)

// connection holds the flags that serverFlags adds. A process runs one command, so one will do.
var connection client.Options

// serverFlags adds the flags that say how to reach a server to a command and its subcommands.
func serverFlags(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringVar(&connection.Address, "server", "",
		"the server's `host:port` (or RUNNEL_SERVER); its key is read from RUNNEL_API_KEY")
	flags.BoolVar(&connection.TLS, "tls", false, "connect with TLS; any --tls-* flag implies it")
	flags.StringVar(&connection.CA, "tls-ca", "", "trust the authority in this PEM `file`, not the system's")
	flags.StringVar(&connection.Cert, "tls-cert", "", "present the client certificate in this PEM `file`")
	flags.StringVar(&connection.Key, "tls-key", "", "the PEM `file` with that certificate's private key")
	flags.StringVar(&connection.ServerName, "tls-server-name", "", "the `name` to expect in the server's certificate")
	flags.BoolVar(&connection.Plaintext, "plaintext", false, "allow the key to travel beyond loopback without TLS")
}

// namedServer is the address that the user gave, or empty.
func namedServer() string { return cmp.Or(connection.Address, os.Getenv("RUNNEL_SERVER")) }

func serverAddress() string { return cmp.Or(namedServer(), client.DefaultAddress) }

// connect returns a client for the server that serverFlags describe. Return its errors as they
// are, or wrapped: report explains them and picks the exit code.
func connect() (*client.Client, error) {
	opts := connection
	opts.Address, opts.APIKey = serverAddress(), strings.TrimSpace(os.Getenv("RUNNEL_API_KEY"))
	c, err := client.Dial(opts)
	if err != nil {
		return nil, exitWith(exitUsage, err)
	}
	return c, nil
}

// withClient makes a command's RunE from a function that needs a server.
func withClient(
	run func(cmd *cobra.Command, c *client.Client, args []string) error,
) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := connect()
		if err != nil {
			return err
		}
		defer c.Close()
		return run(cmd, c, args)
	}
}

// commandLine is a command for the user to copy, with the flags that lead to the same server.
func commandLine(words ...string) string {
	line := "runnel " + strings.Join(words, " ")
	for _, flag := range [][2]string{
		{"server", connection.Address}, {"tls-ca", connection.CA}, {"tls-cert", connection.Cert},
		{"tls-key", connection.Key}, {"tls-server-name", connection.ServerName},
	} {
		if flag[1] != "" {
			line += " --" + flag[0] + " " + shellWord(flag[1])
		}
	}
	if connection.TLS {
		line += " --tls"
	}
	if connection.Plaintext {
		line += " --plaintext"
	}
	return line
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// configFlag adds --config to a command and its subcommands. Empty means config.DefaultPath.
func configFlag(cmd *cobra.Command) *string {
	path := cmd.PersistentFlags().StringP("config", "c", "", "the configuration `file` (default ./runnel.yaml)")
	_ = cmd.MarkPersistentFlagFilename("config", "yaml", "yml", "json") // fails only for an unknown flag
	return path
}

// loadOptional loads a configuration for a command that needs only parts of it, or none.
func loadOptional(path string) (*config.Config, error) {
	cfg, err := config.Load(path, config.Options{Needs: config.NeedNone})
	if errors.Is(err, config.ErrNoFile) {
		return config.Empty(), nil
	}
	return cfg, err
}
