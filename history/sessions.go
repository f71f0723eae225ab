package history

import (
	"context"
	"slices"
)

// sessionKey identifies a session, whose ID is unique only within its tenant.
type sessionKey struct{ tenant, id string }

// SaveSessions stores sessions in one transaction, by the same rules as [DB.SaveRuns].
func (db *DB) SaveSessions(ctx context.Context, sessions []Session) error {
	if len(sessions) == 0 {
		return nil
	}
	sessions = newestOfEach(sessions, func(s Session) (sessionKey, Version) {
		return sessionKey{s.Tenant, s.ID}, s.Version
	})
	return db.write(ctx, func(tx *transaction) error {
		alive, err := withoutDeleted(tx, sessions)
		if err != nil {
			return err
		}
		newer, err := tx.makeWayForSessions(alive)
		if err != nil {
			return err
		}
		rows := make([][]any, len(newer))
		for i, s := range newer {
			rows[i] = []any{
				s.ID, s.Tenant, int64(s.Version), s.User, micros(s.Updated), pack(s.Record), packList(s.RunIDs),
			}
		}
		return tx.insert("runnel_sessions", columnNames(sessionColumns), rows)
	})
}

const sessionColumns = `id, tenant, version, end_user, update_time, record, run_ids`

// makeWayForSessions removes the older copies of sessions, and returns the sessions that are not stored now.
func (tx *transaction) makeWayForSessions(sessions []Session) ([]Session, error) {
	ids := make([]string, len(sessions))
	for i, session := range sessions {
		ids[i] = session.ID
	}
	stored := map[sessionKey]Version{}
	query := `SELECT tenant, id, version FROM runnel_sessions WHERE id ` + tx.db.dialect.in("$1")
	err := tx.query(query, []any{ids}, func(r row) error {
		var key sessionKey
		var version Version
		err := r.scan(&key.tenant, &key.id, &version)
		stored[key] = version
		return err
	})
	if err != nil {
		return nil, err
	}

	outdated := map[string][]string{} // by tenant
	sessions = slices.DeleteFunc(sessions, func(session Session) bool {
		version, exists := stored[sessionKey{session.Tenant, session.ID}]
		if exists && version < session.Version {
			outdated[session.Tenant] = append(outdated[session.Tenant], session.ID)
		}
		return exists && version >= session.Version
	})
	for tenant, ids := range outdated {
		err = tx.exec(`DELETE FROM runnel_sessions WHERE tenant = $1 AND id `+tx.db.dialect.in("$2"), tenant, ids)
		if err != nil {
			return nil, err
		}
	}
	return sessions, nil
}

// Session returns a session.
func (db *DB) Session(ctx context.Context, tenant, id string) (*Session, error) {
	args := parameters{id}
	query := `SELECT ` + sessionColumns + ` FROM runnel_sessions WHERE id = $1`
	if tenant != "" {
		query += ` AND tenant = ` + args.add(tenant)
	}
	var s Session
	var record, runIDs []byte
	err := db.queryRow(ctx, query+` ORDER BY tenant LIMIT 1`, args,
		&s.ID, &s.Tenant, &s.Version, &s.User, (*storedTime)(&s.Updated), &record, &runIDs)
	if err != nil {
		return nil, err
	}
	s.Record, err = unpack(record)
	if err != nil {
		return nil, db.explain(ctx, err)
	}
	s.RunIDs, err = unpackList[string](runIDs)
	if err != nil {
		return nil, db.explain(ctx, err)
	}
	return &s, nil
}

// SessionIDs returns up to count IDs that sort after the given one, in byte order. An empty user stands for any.
func (db *DB) SessionIDs(ctx context.Context, tenant, user, after string, count int) ([]string, error) {
	args := parameters{after, max(count, 0)}
	where := []string{"id > $1"}
	if tenant != "" {
		where = append(where, "tenant = "+args.add(tenant))
	}
	if user != "" {
		where = append(where, "end_user <> ''", "end_user = "+args.add(user))
	}
	var ids []string
	query := `SELECT id FROM runnel_sessions WHERE ` + allOf(where) + ` ORDER BY id LIMIT $2`
	err := db.query(ctx, query, args, appendTo(&ids))
	return ids, err
}
