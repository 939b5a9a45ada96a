# shellcheck shell=sh
# The functions that every request needs. Each request runs in a subshell, with the link as its
# stdin and stdout.
# All names start with ts_, so that they do not overwrite a variable that a command would inherit.

# Ends the current record with the tag $1.
ts_mark() {
    printf '\001%s%s\n' "${ts_nonce:?}" "$1"
}

# Checks that the remote has the required tools and that the working directory $1 can be entered.
# Prints the system, the temp folder and the home folder, or the reason that a check failed.
ts_hello() {
    for ts_tool in cat cp head mkdir mv realpath rm rmdir sha256sum tr; do
        command -v "$ts_tool" >/dev/null || ts_give_up "it has no $ts_tool"
    done
    cd "$1" || ts_give_up "its cwd $1 is not a folder that can be entered"
    printf '%s, %s' "$(uname -sm || echo unknown)" "$(ts_shell)"
    ts_mark system
    printf %s "${TMPDIR:-/tmp}"
    ts_mark temp
    printf %s "${HOME-}"
    ts_mark home
}

# Prints the name of the shell that runs commands.
ts_shell() {
    if command -v bash >/dev/null; then echo bash; else echo sh; fi
}

# Reports the failure $1 and ends the request.
ts_give_up() {
    printf %s "$1"
    ts_mark failed
    exit
}

# Sets ts_real to $1 with every link resolved. The added dot keeps command substitution from
# stripping newlines at the end of the name.
ts_resolve() {
    ts_real=$(realpath "$1" && echo .) && ts_real=${ts_real%??}
}
