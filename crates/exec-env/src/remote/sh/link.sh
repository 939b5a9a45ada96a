# shellcheck shell=sh
# What every request needs. Each runs in a subshell, with the link as its stdin and stdout.
# Names start with ts_, so that they replace no variable that a command would inherit.

# Ends a record, and gives it the tag $1.
ts_mark() {
    printf '\001%s%s\n' "${ts_nonce:?}" "$1"
}

# Says what is wrong with this machine or the working directory $1, or else gives the temp folder
# and the home.
ts_hello() {
    for ts_tool in cat cp head mkdir mv realpath rm rmdir sha256sum tr; do
        command -v "$ts_tool" >/dev/null || ts_give_up "it has no $ts_tool"
    done
    cd "$1" || ts_give_up "its cwd $1 is not a folder that can be entered"
    printf %s "${TMPDIR:-/tmp}"
    ts_mark temp
    printf %s "${HOME-}"
    ts_mark home
}

ts_give_up() {
    printf %s "$1"
    ts_mark failed
    exit
}

# Sets ts_real to $1 with every link resolved. The dot keeps newlines at the end of a name.
ts_resolve() {
    ts_real=$(realpath "$1" && echo .) && ts_real=${ts_real%??}
}
