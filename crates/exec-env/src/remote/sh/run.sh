# shellcheck shell=sh

# Runs the script $2 in the folder $1, and ends its output with a mark that holds its exit status.
# $3 is an ID by which the command's processes can be found.
#
# While the command runs, this function reads from the link. An empty line acknowledges the exit
# status. Any other line, or the end of the link, is an order to kill the command.
ts_run() {
    exec 3<&0
    {
        ts_shell='sh'
        if command -v bash >/dev/null; then ts_shell='bash'; fi
        (
            export TURNSTEP_COMMAND="$3" TMPDIR="${TMPDIR:-/tmp}"
            # Nobody can type into a command, so it must not wait for an editor or a pager.
            export EDITOR=true VISUAL=true GIT_EDITOR=true GIT_SEQUENCE_EDITOR=true
            export PAGER=cat GIT_PAGER=cat GIT_TERMINAL_PROMPT=0
            # shellcheck disable=SC2016 # The inner shell expands these.
            ts_apart sh -c 'exec 2>&1; echo $$; cd "$1" && exec "$0" -c -- "$2"' \
                "$ts_shell" "$1" "$2"
        )
        ts_mark $?
    } </dev/null 3<&- | {
        read -r ts_command
        exec 4<&0
        cat <&4 3<&- &
        ts_relay=$!
        if ! read -r ts_order <&3 || [ -n "$ts_order" ]; then
            ts_kill "$ts_command" "$3"
            read -r ts_order <&3
        fi
        # Later output from background jobs is discarded. It must not reach the link, and a closed
        # pipe would kill the jobs.
        kill "$ts_relay"
        wait
        cat <&4 >/dev/null 3<&- &
    }
}

# Replaces this shell with a command, in a new process group if possible, so that a `kill 0` in the
# command does not kill the link. The fallback uses bash, because other shells have no job control
# without a terminal.
ts_apart() {
    if command -v setsid >/dev/null; then exec setsid "$@"; fi
    # shellcheck disable=SC2016 # The inner shell expands these.
    if command -v bash >/dev/null; then exec bash -c 'set -m; "$@" & wait $!' bash "$@"; fi
    exec "$@"
}

# Kills process $1, its descendants, and any detached processes that still have the ID $2 in their
# environment.
ts_kill() {
    # Without /proc, only a process group can be killed: that of the command if it has one, and
    # otherwise that of the link.
    [ -r /proc/self/stat ] || kill -s KILL -- "-$1" || kill -s KILL 0
    ts_doomed=' '
    ts_found=" $1"
    while [ -n "$ts_found" ]; do
        # Each process is stopped first, so that it cannot fork and its children are not reparented
        # during the search.
        for ts_pid in $ts_found; do
            kill -s STOP "$ts_pid"
            ts_doomed="$ts_doomed$ts_pid "
        done
        ts_found=
        for ts_process in /proc/[0-9]*; do
            case $ts_doomed in *" ${ts_process##*/} "*) continue ;; esac
            if ts_belongs "$ts_process" "$2"; then ts_found="$ts_found ${ts_process##*/}"; fi
        done
    done
    for ts_pid in $ts_doomed; do kill -s KILL "$ts_pid"; done
}

# Succeeds if the process with the /proc folder $1 has a parent in ts_doomed, or has the ID $2.
ts_belongs() {
    read -r ts_stat <"$1/stat" || return
    ts_parent=${ts_stat##*) ? }
    ts_parent=${ts_parent%% *}
    case $ts_doomed in *" $ts_parent "*) return 0 ;; esac
    [ -r "$1/environ" ] || return
    case $(tr '\000' ' ' <"$1/environ") in *"TURNSTEP_COMMAND=$2"*) ;; *) return 1 ;; esac
}
