# shellcheck shell=sh
# Leads one server's process group, and ends all that the server started.
# A line on stdin means "now". The end of stdin means that our parent is gone, however it went.
# $1 is an entry of the server's environment, by which Linux shows those that left the group.
trap '' HUP INT TERM

signal_all() {
    grep -lsF -e "$1" /proc/[0-9]*/environ | while IFS=/ read -r _ _ pid _; do
        kill -s "$2" "$pid"
    done
    kill -s "$2" 0
}

if ! read -r _; then
    signal_all "$1" TERM
    sleep 0.5
fi
signal_all "$1" KILL
