# shellcheck shell=sh
# Applies a batch of writes. Each file is checked and staged, and then all of them are renamed into
# place. If a rename fails, the earlier ones are undone.
# Lists are kept in numbered variables, because POSIX sh has no arrays and a file name may contain
# any separator.

# Prints the part of the path $1 that exists, resolved, followed by a NUL and the rest of the path.
# If $2 is "stop", a link at the end of the path is not followed.
ts_place() {
    ts_head=$1 ts_rest=
    if [ "$2" = stop ]; then ts_go_up; fi
    while [ ! -e "$ts_head/" ] && [ ! -e "$ts_head" ] && [ ! -L "$ts_head" ]; do ts_go_up; done
    if [ -e "${ts_head:=/}" ] && ts_resolve "$ts_head"; then
        printf '%s\000%s' "${ts_real-}" "$ts_rest"
    fi
    ts_mark place
}

# Moves the last component of ts_head to the start of ts_rest.
ts_go_up() {
    ts_rest=/${ts_head##*/}$ts_rest
    ts_head=${ts_head%/*}
}

ts_begin() {
    # Signals are ignored, so that losing the link cannot stop the batch halfway. Error messages
    # become the data of the record.
    trap '' HUP PIPE TERM
    exec 2>&1
    ts_last=-1 ts_folders=0
}

# Records that the batch will create the folder $1, so that it can be removed if the batch fails.
ts_note_folder() {
    ts_folders=$((ts_folders + 1))
    eval "ts_folder_$ts_folders=\$1"
}

# Starts write number $1, and checks that its file has not changed. $2 is the action (create,
# replace or remove), $3 is the file, and $4 is a temporary name next to it. $5 is the SHA-256 that
# the file must have, or is empty if the file must not exist.
ts_expect() {
    ts_last=$1
    eval "ts_action_$1=\$2 ts_entry_$1=\$3 ts_spare_$1=\$4"
    if [ -z "$5" ]; then
        # A folder at this path is left for ts_swap to report, because this same batch may have
        # created it.
        [ ! -e "$3" ] || [ -d "$3" ] || ts_end "changed $1"
    else
        { [ -f "$3" ] && [ "$(sha256sum <"$3")" = "$5  -" ]; } || ts_end "changed $1"
    fi
    if [ "$2" = replace ]; then
        # Write permission is checked here, because a rename would replace even a read-only file.
        [ -w "$3" ] || { echo 'permission is denied' && ts_end "failed $1"; }
        cp -a "$3" "$4.old" || ts_end "failed $1"
    fi
}

# Creates the empty file $1, with the mode and attributes of $2 if that file exists.
ts_stage() {
    { mkdir -p "${1%/*}/" && { [ ! -f "$2" ] || cp -aL "$2" "$1"; } && true >"$1"; } ||
        ts_end "failed $ts_last"
}

# Appends to the file $1 the bytes that the printf format $2 encodes.
ts_append() {
    # shellcheck disable=SC2059 # The format is the content, with its odd bytes escaped.
    printf "$2" >>"$1" || ts_end "failed $ts_last"
}

# Flushes the file $1 to disk. Otherwise, a power cut after the rename could leave the file empty.
ts_sync() {
    sync "$1" 2>/dev/null || true
}

# Applies every staged write, and undoes them all if one fails.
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

# Loads write number $1 into ts_action, ts_entry and ts_spare.
ts_select() {
    ts_action='' ts_entry='' ts_spare=''
    eval "ts_action=\$ts_action_$1 ts_entry=\$ts_entry_$1 ts_spare=\$ts_spare_$1"
}

# Applies the selected write.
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

# Undoes the writes that were applied before write number $1 failed, and ends the batch.
ts_undo() {
    ts_outcome="failed $1"
    while [ "$ts_done" -gt 0 ]; do
        ts_done=$((ts_done - 1))
        ts_select "$ts_done"
        if [ "$ts_action" = create ]; then
            rm -f "$ts_entry"
        elif ! mv -f "$ts_spare.old" "$ts_entry"; then
            # This is the only copy of the old file, so ts_end must not find it.
            mv -f "$ts_spare.old" "$ts_spare.orig"
            false
        fi || ts_outcome=unknown
    done
    ts_end "$ts_outcome"
}

# Removes the temporary files, and the new folders of a failed batch. Ends the batch with the tag
# $1.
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
