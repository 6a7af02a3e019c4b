# Starts a throwaway PostgreSQL on loopback, and names it in TALLYMARK_TEST_POSTGRES.

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

apt_install() {
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >/dev/null
}

# PostgreSQL refuses to run as root.
as_owner() { if [ "$(id -u)" = 0 ]; then (cd / && runuser -u postgres -- "$@"); else "$@"; fi; }

start_postgres() {
    [ -z "${TALLYMARK_TEST_POSTGRES:-}" ] || return 0
    compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || apt_install postgresql
    pg_bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
    pg_data=$(mktemp -d)
    [ "$(id -u)" != 0 ] || chown postgres "$pg_data"
    local port
    port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
    as_owner "$pg_bin/initdb" -D "$pg_data" -U tallymark -A trust -E UTF8 --locale=C --no-sync >/dev/null
    trap 'as_owner "$pg_bin/pg_ctl" -D "$pg_data" -m immediate stop >/dev/null; rm -rf "$pg_data"' EXIT
    as_owner "$pg_bin/pg_ctl" -D "$pg_data" -l "$pg_data/log" -w start \
        -o "-h 127.0.0.1 -p $port -k $pg_data -c fsync=off" >/dev/null
    export TALLYMARK_TEST_POSTGRES="postgresql://tallymark@127.0.0.1:$port/postgres"
}
