# shellcheck shell=sh
# Leads one server's process group, and kills every process that the server started.
# A line on stdin is the order to kill them. The end of stdin means that the parent has died.
# $1 is an entry of the server's environment. On Linux, it identifies processes that left the group.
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
