# shellcheck shell=sh
# The remote side of probes. Each probe prints exactly one record.

ts_exists() {
    if [ -e "$1" ]; then ts_mark exists; else ts_mark missing; fi
}

# Prints the resolved path of the folder $1, and then the names of its subfolders, each preceded by
# a NUL. The listing stops when it reaches entry number $2.
ts_list() {
    if [ ! -d "$1" ]; then
        ts_mark missing
    elif [ -r "$1" ] && cd -P "$1"; then
        printf %s "$PWD"
        ts_left=$2
        for ts_name in * .[!.]* ..?*; do
            [ -e "$ts_name" ] || [ -L "$ts_name" ] || continue
            ts_left=$((ts_left - 1))
            [ "$ts_left" -gt 0 ] || break
            # A link that cannot be followed stays in the list, so that its error is reported later.
            if [ -d "$ts_name" ] || [ ! -e "$ts_name" ]; then printf '\000%s' "$ts_name"; fi
        done
        if [ "$ts_left" -gt 0 ]; then ts_mark folder; else ts_mark 'folder cut'; fi
    else
        ts_mark 'unreadable permission is denied'
    fi
}

# Prints the names of up to $2 entries of the folder $1, each preceded by a NUL.
ts_names() {
    if cd -P "$1"; then
        ts_left=$2
        for ts_name in * .[!.]* ..?*; do
            [ "$ts_left" -gt 0 ] || break
            [ -e "$ts_name" ] || continue
            ts_left=$((ts_left - 1))
            printf '\000%s' "$ts_name"
        done
    fi
    ts_mark names
}

# Prints the first $2 bytes of the file $1. If $3 is not empty, the file must resolve to a path
# inside the folder $3.
ts_read() {
    if [ ! -e "$1" ]; then
        ts_mark missing
    elif [ ! -f "$1" ]; then
        ts_mark 'unreadable it is not a regular file'
    elif [ -n "$3" ] && ! ts_is_within "$1" "$3"; then
        ts_mark outside
    elif [ ! -r "$1" ]; then
        ts_mark 'unreadable permission is denied'
    elif head -c "$2" "$1"; then
        ts_mark file
    else
        ts_mark 'unreadable reading it failed'
    fi
}

# Succeeds if $1 resolves to a path inside the folder $2.
ts_is_within() {
    cd -P "$2" && ts_resolve "$1" || return
    case ${ts_real-} in "${PWD%/}"/*) ;; *) return 1 ;; esac
}

# Prints the resolved path of $1. The record's tag holds whether $1 is a link, the time of its last
# change, and the current time.
ts_status() {
    if ts_resolve "$1"; then printf %s "${ts_real-}"; fi
    if [ -L "$1" ]; then ts_kind='link'; else ts_kind='file'; fi
    ts_mark "$ts_kind $(stat -L -c %.9Z "$1") $(date +%s.%N)"
}
