// Package history keeps finished work in SQL: ended runs, idle sessions and ended batches. It works on SQLite and
// on Postgres, and knows nothing of the live store.
//
// One transaction writes at a time, across all processes. So a transaction can look at what is stored and then act
// on it, which is how the higher [Version] always wins. Readers never wait for it.
//
// To add a table, add a file to the folder migrations, numbered after the last. It is a template that serves both
// databases: see schemaWords. Start the table's name with runnel_, and never change a file that has been released.
//
// To add a query, write it once, with $1, $2 and so on, and pass it to DB.query or DB.queryRow, or to a method of
// the transaction that DB.write gives. They bound its time, make any Go string safe to store, and turn the
// database's failures into a [Problem]. For a list, write "id " + db.dialect.in("$1") and pass a []string.
package history
