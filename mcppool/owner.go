package mcppool

import (
	"errors"
	"fmt"
)

// This file turns the owner of a lease into the key of the slot that serves it.

// identity is the tenant and user for whom a connection is opened: they decide its credentials and what ${tenant}
// and ${user} stand for. A connection never serves another identity. The user is empty unless the server needs
// one, and both are empty for a server that is shared across tenants.
type identity struct{ tenant, user string }

// dedication names the session or the run that has a connection to itself. If it has only a tenant, the connection
// belongs to a single lease. It is zero for any other connection.
type dedication struct{ tenant, session, run string }

// slotKey finds a slot among those of a server. The fields that are set say what kind of connection it is:
//
//	identity                       shared by a tenant's or a user's leases
//	identity, serial               a spare
//	identity, dedication           a session's or a run's
//	identity, dedication, serial   a single lease's, because its owner names neither a session nor a run
type slotKey struct {
	identity   identity
	dedication dedication
	serial     int
}

func (k slotKey) dedicated() bool { return k.dedication != dedication{} }

func (k slotKey) spare() bool { return k.serial != 0 && !k.dedicated() }

func (k slotKey) forOneLease() bool {
	return k.dedicated() && k.dedication.session == "" && k.dedication.run == ""
}

// key returns the key of the owner's slot, without a serial number.
func (s *server) key(owner Caller) (slotKey, error) {
	id, err := s.identity(owner)
	key := slotKey{identity: id}
	switch {
	case s.Scope == ScopeSession && owner.Session != "":
		key.dedication = dedication{tenant: owner.Tenant, session: owner.Session}
	case s.Scope == ScopeSession, s.Scope == ScopeRun:
		key.dedication = dedication{tenant: owner.Tenant, run: owner.Run}
	}
	return key, err
}

// identity returns the identity of the owner's connections, or why the owner cannot use the server.
func (s *server) identity(owner Caller) (identity, error) {
	switch {
	case s.ShareAcrossTenants:
		return identity{}, nil
	case s.perTenant && !plainTenant.MatchString(owner.Tenant):
		return identity{}, fmt.Errorf(`tenant %q cannot stand for %s: use letters, digits, "_", "-" and single "."`,
			owner.Tenant, tenantVariable)
	case !s.perUser:
		return identity{tenant: owner.Tenant}, nil
	case owner.User == "" && s.UserTokenURL != "":
		return identity{}, errors.New("it takes each user's own token, and the caller names no user")
	case owner.User == "":
		return identity{}, errors.New("each user has their own connection to it, and the caller names no user")
	}
	return identity{tenant: owner.Tenant, user: owner.User}, nil
}
