# shellcheck shell=sh
# A batch of writes: check and stage each file, then rename them all or put them all back.
# Lists are kept in numbered variables, since POSIX has no arrays and a name may hold any byte.

# Gives as much of the path $1 as exists, resolved, then a NUL and the rest. If $2 is "stop", a link
# at its end is not followed.
ts_place() {
    ts_head=$1 ts_rest=
    if [ "$2" = stop ]; then ts_go_up; fi
    while [ ! -e "$ts_head/" ] && [ ! -e "$ts_head" ] && [ ! -L "$ts_head" ]; do ts_go_up; done
    if [ -e "${ts_head:=/}" ] && ts_resolve "$ts_head"; then
        printf '%s\000%s' "${ts_real-}" "$ts_rest"
    fi
    ts_mark place
}

ts_go_up() {
    ts_rest=/${ts_head##*/}$ts_rest
    ts_head=${ts_head%/*}
}

ts_begin() {
    # Losing the link must not stop the batch halfway. Errors are the record's data.
    trap '' HUP PIPE TERM
    exec 2>&1
    ts_last=-1 ts_folders=0
}

# Notes that the folder $1 is yet to be made, and so is to be removed if the batch fails.
ts_note_folder() {
    ts_folders=$((ts_folders + 1))
    eval "ts_folder_$ts_folders=\$1"
}

# Opens write number $1, which is to $2 the file $3 by way of the spare name $4.
# $5 is the SHA-256 that the file must have, or is empty if there must be none.
ts_expect() {
    ts_last=$1
    eval "ts_action_$1=\$2 ts_entry_$1=\$3 ts_spare_$1=\$4"
    if [ -z "$5" ]; then
        # A folder there is ts_swap's to report, since this very batch may have made it.
        [ ! -e "$3" ] || [ -d "$3" ] || ts_end "changed $1"
    else
        { [ -f "$3" ] && [ "$(sha256sum <"$3")" = "$5  -" ]; } || ts_end "changed $1"
    fi
    if [ "$2" = replace ]; then
        # A rename would get past a mode that forbids writing.
        [ -w "$3" ] || { echo 'permission is denied' && ts_end "failed $1"; }
        cp -a "$3" "$4.old" || ts_end "failed $1"
    fi
}

# Makes $1 an empty file, with the mode and attributes of $2 if that exists.
ts_stage() {
    { mkdir -p "${1%/*}/" && { [ ! -f "$2" ] || cp -aL "$2" "$1"; } && true >"$1"; } ||
        ts_end "failed $ts_last"
}

ts_append() {
    # shellcheck disable=SC2059 # The format is the content, with its odd bytes escaped.
    printf "$2" >>"$1" || ts_end "failed $ts_last"
}

# Without this, a power cut after the rename could leave the file empty.
ts_sync() {
    sync "$1" 2>/dev/null || true
}

ts_commit() {
    ts_done=0
    while [ "$ts_done" -le "$ts_last" ]; do
        ts_select "$ts_done"
        ts_swap || ts_undo "$ts_done"
        ts_done=$((ts_done + 1))
    done
    ts_folders=0
    ts_end 'done'
}

ts_select() {
    ts_action='' ts_entry='' ts_spare=''
    eval "ts_action=\$ts_action_$1 ts_entry=\$ts_entry_$1 ts_spare=\$ts_spare_$1"
}

ts_swap() {
    if [ "$ts_action" = remove ]; then
        mv -f "$ts_entry" "$ts_spare.old"
    elif [ -d "$ts_entry" ]; then
        # mv would put the file inside it.
        echo 'it is a folder'
        return 1
    else
        mv -f "$ts_spare" "$ts_entry"
    fi
}

ts_undo() {
    ts_outcome="failed $1"
    while [ "$ts_done" -gt 0 ]; do
        ts_done=$((ts_done - 1))
        ts_select "$ts_done"
        if [ "$ts_action" = create ]; then
            rm -f "$ts_entry"
        else
            mv -f "$ts_spare.old" "$ts_entry"
        fi || ts_outcome=unknown
    done
    ts_end "$ts_outcome"
}

# Removes what the batch has made on the side, and ends it with the tag $1.
ts_end() {
    exec 2>/dev/null
    while [ "$ts_last" -ge 0 ]; do
        ts_select "$ts_last"
        rm -f "$ts_spare" "$ts_spare.old"
        ts_last=$((ts_last - 1))
    done
    while [ "$ts_folders" -gt 0 ]; do
        eval "rmdir \"\$ts_folder_$ts_folders\""
        ts_folders=$((ts_folders - 1))
    done
    ts_mark "$1"
    exit
}
