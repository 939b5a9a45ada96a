# shellcheck shell=sh
# Reads the ID of a process group from stdin, and kills that group when stdin ends. That happens
# when the parent exits or closes the pipe.
trap '' HUP INT TERM
read -r group || exit
read -r _
# The pause gives a transport time to tell the remote side that its input has ended.
sleep 1
kill -s KILL -- "-$group"
