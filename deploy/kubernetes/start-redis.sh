#!/bin/sh
# Usage, in Redis's data folder: start-redis.sh redis-server --aof-load-truncated no ...
#
# Cuts a write that a crash left unfinished from the append-only file, and then runs its arguments.
# Any other damage is left as it is, for Redis to refuse. See "Torn writes" in docs/operations.md.
#
# Neither of Redis's own repairs will do. aof-load-truncated keeps the first half of a torn
# transaction. redis-check-aof --fix cuts the file at the first flaw of any kind, and with it every
# acknowledged write that follows. So redis-check-aof only finds the flaw here, and is_torn decides
# whether it may be cut. internal/store/localredis/aof.go applies the same rules to the private Redis.
set -eu
umask 077

manifest=appendonlydir/appendonly.aof.manifest
kept=appendonlydir/last-torn-write

# is_torn succeeds if its input is the start of one write, perhaps followed by the zeros of a power cut.
# A command is a line "*COUNT" and then, for each of its words, a line "$LENGTH" and that many bytes.
is_torn() {
  # Zero bytes become "~", because not every awk can read them. A newline is added so that the last
  # record is always the line that was cut short, if only an empty one.
  { LC_ALL=C tr '\000' '~'; echo; } | LC_ALL=C awk '
    function damaged() { failed = 1; exit }
    function read_line(line) {
      if (bytes_left > 0) {
        if (previous ~ /^\*[0-9]+\r$/ && line ~ /^\$[0-9]+\r$/) holds_command = 1
        if (argument_count == 1 && toupper(line) != "MULTI\r") damaged()
        bytes_left -= length(line) + 1
        if (bytes_left < 0 || bytes_left == 0 && line !~ /\r$/) damaged()
      } else if (arguments_left > 0) {
        if (line !~ /^\$[0-9]+\r$/) damaged()
        bytes_left = substr(line, 2) + 2
        arguments_left--
        holds_command = 0
      } else {
        if (line !~ /^\*[0-9]+\r$/) damaged()
        arguments_left = argument_count = substr(line, 2) + 0
      }
      previous = line
    }
    NR > 1 { read_line(last) }
    { last = $0 }
    END {
      if (failed) exit 1
      sub(/~+$/, "", last)
      # A damaged length can also make an argument seem to run past the end of the file. That is no
      # tear, and shows in the commands that follow within the supposed argument.
      if (bytes_left > 0) exit (holds_command || length(last) >= bytes_left)
      exit (last !~ /^([*$][0-9]*\r?)?$/)
    }'
}

drop_torn_write() {
  [ -f "$manifest" ] || return 0
  file=appendonlydir/$(awk '$5 == "type" && $6 == "i" { name = $2 } END { print name }' "$manifest")
  [ -f "$file" ] || return 0
  # Without --fix this only reads. It says where the last finished write ends.
  if report=$(redis-check-aof "$file" 2>&1); then
    return 0
  fi
  whole=$(printf '%s\n' "$report" | sed -n 's/.* ok_up_to=\([0-9]*\),.*/\1/p')
  if [ -z "$whole" ] || ! tail -c "+$((whole + 1))" "$file" | is_torn; then
    printf '%s\n' "$file has more damage than a torn last write, so it is left as it is:" "$report" >&2
    return 0
  fi
  tail -c "+$((whole + 1))" "$file" >"$kept"
  truncate -s "$whole" "$file"
  sync "$kept" "$file"
  echo "An unfinished write of $(wc -c <"$kept") bytes was cut from $file, and is kept in $kept." >&2
}

drop_torn_write
exec "$@"
