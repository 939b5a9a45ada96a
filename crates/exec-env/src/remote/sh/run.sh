# shellcheck shell=sh

# Runs the script $2 in the folder $1. $3 is an ID by which the command's processes can be found. If
# $4 is not empty, the command runs in a terminal, and $4 holds the arguments for stty.
#
# The output is followed by a mark that holds the exit status. The mark "closed" follows once the
# background processes have closed the output too.
#
# Meanwhile, this function reads orders from the link, one on each line:
#
#   input FORMAT   types what printf prints for FORMAT into the terminal
#   exited         acknowledges the exit status
#   stop           kills the command and its background processes, as does the end of the link
#   release        ends the request
ts_run() {
    exec 3<&0 5</dev/null
    ts_input="${TMPDIR:-/tmp}/turnstep-$3"
    if [ -n "$4" ] && mkfifo -m 600 "$ts_input"; then
        exec 5<>"$ts_input"
        rm "$ts_input"
    fi
    {
        (ts_start "$@")
        ts_mark $?
    } <&5 3<&- 5<&- | {
        read -r ts_command
        exec 4<&0
        {
            cat <&4
            ts_mark closed
        } 3<&- 5<&- &
        # Once the command has exited, its ID may belong to another process.
        ts_living=$ts_command
        while read -r ts_order ts_format <&3; do
            # shellcheck disable=SC2059 # The order holds a format.
            case $ts_order in
            # A command that does not read its input must not keep us from reading orders.
            input) printf "$ts_format" >&5 3<&- & ;;
            exited) ts_living= ;;
            stop) ts_kill "$ts_command" "$ts_living" "$3" ;;
            *) exit ;;
            esac
        done
        ts_kill "$ts_command" "$ts_living" "$3"
    }
}

# Replaces this shell with the command, which first prints its process ID. The arguments are those of
# ts_run.
# shellcheck disable=SC2016 # The inner shells expand the variables in single quotes.
ts_start() {
    export TURNSTEP_COMMAND="$3" TMPDIR="${TMPDIR:-/tmp}"
    # A command must not wait for an editor or a pager, and Python must not hold back its output.
    export EDITOR=true VISUAL=true GIT_EDITOR=true GIT_SEQUENCE_EDITOR=true
    export PAGER=cat GIT_PAGER=cat GIT_TERMINAL_PROMPT=0 PYTHONUNBUFFERED=1
    ts_folder=$1
    if [ -z "$4" ]; then
        set -- "$(ts_shell)" -c -- "$2"
    elif script -qec true /dev/null </dev/null >/dev/null; then
        export TURNSTEP_SCRIPT="$2" TERM=dumb SHELL=/bin/sh
        set -- script -qec "stty $4; exec $(ts_shell)"' -c -- "$TURNSTEP_SCRIPT"' /dev/null
    else
        set -- sh -c 'echo "tty needs the program script from util-linux, which is missing."; exit 127'
    fi
    ts_apart sh -c 'exec 2>&1; echo $$; cd "$0" && exec "$@"' "$ts_folder" "$@"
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

# Kills process $2 if it is given, and any process that still has the ID $3 in its environment, with
# their descendants. $1 is the command's process group.
ts_kill() {
    # Without /proc, only a process group can be killed: that of the command if it has one, and
    # otherwise that of the link.
    [ -r /proc/self/stat ] || kill -s KILL -- "-$1" || kill -s KILL 0
    ts_doomed=' '
    ts_found=" $2"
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
            if ts_belongs "$ts_process" "$3"; then ts_found="$ts_found ${ts_process##*/}"; fi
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
