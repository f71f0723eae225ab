package mcppool

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Servers keep files under these names, so the names must never change.
func TestWhatUserStandsFor(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ setting, tenant, user, want string }{
		{"${user}", "default", "kim", "kim"},
		{"${user}", "default", "user_7-b.c", "user_7-b.c"},
		{"${user}", "default", "Kim", "__4bim"},
		{"${user}", "default", "kim@example.com", "kim__40example.com"},
		{"${user}", "default", "auth0|123", "auth0__7c123"},
		{"${user}", "default", "../x", "__2e__2e__2fx"},
		{"${user}", "default", "-rf", "__2drf"},
		{"${user}", "default", "a b", "a__20b"},
		{"${user}", "default", "zoë", "zo__c3__ab"},
		{"${user}", "default", "${tenant}", "__24__7btenant__7d"},
		{"${user}", "default", strings.Repeat("a", 128), strings.Repeat("a", 128)},
		{"${user}", "default", strings.Repeat("a", 256), strings.Repeat("a", 32) +
			"__h02d7160d77e18c6447be80c2e355c7ed4388545271702c50253b0914c65ce5fe"},
		{"${user}.db", "acme", "kim", "kim--acme.db"},
		{"${tenant}/${user}", "acme-eu", "kim", "acme-eu/kim"},
		{"${tenant}-${user}", "a", "b-c", "a-b-c"},
		{"${tenant}-${user}", "a-b", "c", "a-b-c--a-b"},
		{"${tenant}/${user}", "Acme", "kim", "Acme/kim--__41cme"},
	} {
		require.Equal(t, test.want, identity{test.tenant, test.user}.expand(test.setting))
	}
}

// allWords returns every text of one to length letters of the alphabet.
func allWords(alphabet []string, length int) []string {
	if length == 0 {
		return nil
	}
	words := append([]string{}, alphabet...)
	for _, rest := range allWords(alphabet, length-1) {
		for _, letter := range alphabet {
			words = append(words, letter+rest)
		}
	}
	return words
}

func TestNoTwoUsersGetOneName(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("a", 255)
	users := append(allWords([]string{"a", "A", "-", "_", ".", "/", "41"}, 3), "a--a", "a-a-a", long+"a", long+"b")
	tenants := []string{DefaultTenant, "default-a", "defaulta"}
	for _, tenant := range allWords([]string{"a", "A", "-", "_", "."}, 3) {
		if plainTenant.MatchString(tenant) {
			tenants = append(tenants, tenant)
		}
	}
	for _, setting := range []string{
		"${user}", "${tenant}${user}", "${tenant}-${user}", "${tenant}--${user}", "${tenant}_${user}",
		"${tenant}.${user}",
		"${tenant}a${user}", "${tenant}/${user}", "${user}-${tenant}", "${user}${tenant}", "${tenant}${tenant}-${user}",
	} {
		owners := map[string]identity{}
		for _, tenant := range tenants {
			for _, user := range users {
				id := identity{tenant, user}
				name := strings.ToLower(id.expand(setting))
				if owner, taken := owners[name]; taken {
					t.Fatalf("%s gives %q to both %q and %q", setting, name, owner, id)
				}
				owners[name] = id
			}
		}
	}
}

func TestTheDefaultCapAddsOnlyWhatIsKeptWarm(t *testing.T) {
	t.Parallel()
	const tenants = 500
	for name, test := range map[string]struct {
		server Server
		want   int
	}{
		"shared":                {Server{Command: "x"}, 32 + tenants},
		"shared, unused spares": {Server{Command: "x", Spares: 3}, 32 + tenants},
		"spares":                {Server{Command: "x", Scope: ScopeRun, Spares: 2}, 32 + 2*tenants},
		"no spares":             {Server{Command: "x", Scope: ScopeRun, Spares: -1}, 32},
		"lazy":                  {Server{Command: "x", Lazy: true}, 32},
		"lazy, spares":          {Server{Command: "x", Lazy: true, Scope: ScopeSession}, 32},
		"across tenants":        {Server{Command: "x", ShareAcrossTenants: true}, 33},
		"across, spares":        {Server{Command: "x", ShareAcrossTenants: true, Scope: ScopeRun, Spares: 2}, 34},
		"scope user":            {Server{Command: "x", Scope: ScopeUser}, 32},
		"a user's run":          {Server{Command: "x", Scope: ScopeRun, Dir: "${user}"}, 32},
		"user tokens":           {Server{URL: "http://x", UserTokenURL: "http://y"}, 1024},
		"stated":                {Server{Command: "x", MaxConnections: 5}, 5},
	} {
		require.Equal(t, test.want, test.server.withDefaults(tenants).MaxConnections, name)
	}
}

func TestWriteLocksDoNotGrowWithUsers(t *testing.T) {
	t.Parallel()
	settings := Server{Command: "x", Args: []string{"${user}"}, Scope: ScopeUser}
	s := newServer(&Pool{}, settings.withDefaults(1))
	for _, user := range allWords(strings.Split("0123456789", ""), 4) {
		s.writeLockLocked(new(s.expandedFor(identity{DefaultTenant, user})))
	}
	require.LessOrEqual(t, len(s.writeLocks), userWriteLocks)
	require.Greater(t, len(s.writeLocks), userWriteLocks/2)
}
