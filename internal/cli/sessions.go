package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/cli/client"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func init() {
	cmd := &cobra.Command{
		Use:   "sessions",
		Short: "Read and delete a server's conversations",
		Example: `  runnel run --session alice "Hello"    # a session begins with its first run
  runnel sessions messages alice`,
		GroupID: groupRun,
	}
	serverFlags(cmd)
	asJSON := jsonFlag(cmd)
	for _, sub := range []*cobra.Command{
		sessionsList(asJSON), sessionsGet(asJSON), sessionsMessages(asJSON), sessionsDelete(asJSON),
	} {
		sub.Args, sub.ValidArgsFunction = arguments, cobra.NoFileCompletions
		cmd.AddCommand(sub)
	}
	root.AddCommand(cmd)
}

func sessionsList(asJSON *bool) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List sessions by ID",
		Example: "  runnel sessions list --limit 0",
	}
	limit := limitFlag(cmd, defaultLimit)
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		return listing[*runnelv1.Session]{
			JSON: *asJSON, Limit: *limit, Empty: "No sessions.",
			Headings: []any{"ID", "USER", "RUNS", "UPDATED", "ACTIVE RUN"},
			Row: func(s *runnelv1.Session) []any {
				return []any{s.GetId(), s.GetUser(), s.GetRunCount(), timeText(s.GetUpdateTime()), s.GetActiveRunId()}
			},
		}.printPages(func(size int32, token string) ([]*runnelv1.Session, string, error) {
			page, err := c.ListSessions(cmd.Context(), &runnelv1.ListSessionsRequest{PageSize: size, PageToken: token})
			return page.GetSessions(), page.GetNextPageToken(), err
		})
	})
	return cmd
}

func sessionsGet(asJSON *bool) *cobra.Command {
	return &cobra.Command{
		Use: "get SESSION", Short: "Show a session", Example: "  runnel sessions get alice",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			s, err := c.GetSession(cmd.Context(), &runnelv1.GetSessionRequest{SessionId: args[0]})
			if err != nil {
				return err
			} else if *asJSON {
				return printJSON(s)
			}
			return fields("Session", s.GetId(), "User", s.GetUser(), "Runs", fmt.Sprint(s.GetRunCount()), "Active run",
				s.GetActiveRunId(),
				"Created", timeText(s.GetCreateTime()), "Updated", timeText(s.GetUpdateTime()))
		}),
	}
}

func sessionsMessages(asJSON *bool) *cobra.Command {
	return &cobra.Command{
		Use: "messages SESSION", Short: "Print a session's messages, oldest first",
		Example: "  runnel sessions messages alice --json | jq -r .text",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			_, err := each(0, func(size int32, token string) ([]*runnelv1.Message, string, error) {
				page, err := c.ListMessages(cmd.Context(), &runnelv1.ListMessagesRequest{
					SessionId: args[0],
					PageSize:  size,
					PageToken: token,
				})
				return page.GetMessages(), page.GetNextPageToken(), err
			}, func(m *runnelv1.Message) error {
				if *asJSON {
					return printJSON(m)
				}
				printMessage(m)
				return stdout.Err()
			})
			return err
		}),
	}
}

func printMessage(m *runnelv1.Message) {
	stdout.Paint(bold, "%s\n", enumWord(m.GetRole(), "ROLE_"))
	for _, mediaType := range m.GetAttachmentTypes() {
		stdout.Paint(dim, "  [%s]\n", mediaType)
	}
	calls := callsText(m.GetToolCalls())
	if m.GetText() != "" || calls == "" {
		stdout.Printf("%s\n", indented(cmp.Or(m.GetText(), "-"), "  "))
	}
	if calls != "" {
		stdout.Paint(dim, "%s\n", indented(calls, "  "))
	}
	if m.GetAbridged() {
		stdout.Paint(dim, "  [cut; the run %s has everything]\n", m.GetRunId())
	}
}

func sessionsDelete(asJSON *bool) *cobra.Command {
	return &cobra.Command{
		Use: "delete SESSION...", Aliases: []string{"rm"}, Short: "Delete sessions with their runs",
		Example: "  runnel sessions delete alice",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return forEach(args, func(id string) error {
				if _, err := c.DeleteSession(cmd.Context(), &runnelv1.DeleteSessionRequest{SessionId: id}); err != nil {
					return err
				}
				return printOutcome(*asJSON, map[string]string{"deleted": id}, "Deleted %s", id)
			})
		}),
	}
}
