// Package signin keeps the sign-ins of MCP servers, encrypted, and takes the operator's steps to
// make and remove them. A fleet keeps them in Redis. Everything else keeps them in the data folder,
// where commands and a service on the same machine find the same ones.
package signin

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/runnel-dev/runnel/mcppool"
)

// defaultTenant is the one that the command line takes when --tenant is not given.
const defaultTenant = "default"

// Records holds sealed records by name. Empty stands for none.
type Records interface {
	SignIn(ctx context.Context, name string) ([]byte, error)
	// SwapSignIn stores next if the record is still old.
	SwapSignIn(ctx context.Context, name string, old, next []byte) (swapped bool, err error)
}

// Store is a [mcppool.SignInStore] that encrypts.
type Store struct {
	records Records
	key     keySource
}

// InFolder returns the store of one machine. Without [KeyVariable], it makes a key at the first sign-in.
// onSecret is told of the key.
func InFolder(folder Folder, onSecret func(string)) (*Store, error) {
	key, err := keyFromVariable(onSecret, keyFromFile(onSecret))
	return &Store{records: folder, key: key}, err
}

// InFleet returns a store that several machines share, so that its key must come from [KeyVariable].
func InFleet(records Records, onSecret func(string)) (*Store, error) {
	key, err := keyFromVariable(onSecret, noFleetKey)
	return &Store{records: records, key: key}, err
}

// PoolOption gives a pool the store. viaServer says that only a running service can reach it.
func (s *Store) PoolOption(viaServer bool) mcppool.Option {
	return mcppool.WithSignIns(s, func(account mcppool.Account) string {
		command := "runnel mcp login " + account.Server
		if account.Tenant != "" && account.Tenant != defaultTenant {
			command += " --tenant " + account.Tenant
		}
		if viaServer {
			command += " --server HOST:PORT"
		}
		return "run `" + command + "`"
	})
}

// nameOf returns the name of an account's record. It leaves the URL out, so that a sign-in can still be
// removed after that has changed. It is a hash because some file systems ignore case.
func nameOf(account mcppool.Account) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %t", account.Server, account.Tenant, account.Pending))
	return hex.EncodeToString(sum[:16])
}

// bindingOf returns the text that an account's record is sealed with. So the record cannot serve another server,
// tenant or address, even if someone stores it under another name.
func bindingOf(account mcppool.Account) []byte {
	return fmt.Appendf(nil, "%q %q %t %q", account.Server, account.Tenant, account.Pending, account.URL)
}

func (s *Store) open(account mcppool.Account, sealed []byte) (record []byte, err error) {
	if len(sealed) == 0 {
		return nil, nil
	}
	k, err := s.key(false)
	if err == nil {
		record, err = k.open(sealed, bindingOf(account))
	}
	if err != nil {
		return nil, fmt.Errorf("%w, or the key of the stored one: %w", mcppool.ErrSignInNeeded, err)
	}
	return record, nil
}

func (s *Store) seal(account mcppool.Account, record []byte) ([]byte, error) {
	if record == nil {
		return nil, nil
	}
	k, err := s.key(true)
	if err != nil {
		return nil, err
	}
	return k.seal(record, bindingOf(account)), nil
}

// Load implements [mcppool.SignInStore].
func (s *Store) Load(ctx context.Context, account mcppool.Account) ([]byte, error) {
	sealed, err := s.records.SignIn(ctx, nameOf(account))
	if err != nil {
		return nil, err
	}
	return s.open(account, sealed)
}

// Update implements [mcppool.SignInStore].
func (s *Store) Update(ctx context.Context, account mcppool.Account, change func([]byte) ([]byte, bool)) error {
	return s.swap(ctx, account, func(sealed []byte) ([]byte, bool, error) {
		old, err := s.open(account, sealed)
		if err != nil {
			return nil, false, err
		}
		next, write := change(old)
		return next, write, nil
	})
}

// Replace implements [mcppool.SignInStore].
func (s *Store) Replace(ctx context.Context, account mcppool.Account, next []byte) (existed bool, err error) {
	err = s.swap(ctx, account, func(sealed []byte) ([]byte, bool, error) {
		existed = len(sealed) > 0
		return next, existed || next != nil, nil
	})
	return existed, err
}

// decision says what is to replace a sealed record. next is not sealed yet.
type decision func(sealed []byte) (next []byte, write bool, err error)

// swap reads a record and writes what decide makes of it. It starts over whenever another process has written first.
func (s *Store) swap(ctx context.Context, account mcppool.Account, decide decision) error {
	name := nameOf(account)
	for {
		old, err := s.records.SignIn(ctx, name)
		if err != nil {
			return err
		}
		next, write, err := decide(old)
		if err != nil || !write {
			return err
		}
		sealed, err := s.seal(account, next)
		if err != nil {
			return err
		}
		swapped, err := s.records.SwapSignIn(ctx, name, old, sealed)
		if err != nil || swapped {
			return err
		}
	}
}
